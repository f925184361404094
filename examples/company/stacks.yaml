# Six stacks in each region and three global ones: 15 in prod.
include: [teams/*.yaml]

vars:
  regions: {eu-west-1: 10.0.0.0/16}
inputs:
  name: acme-${{ env }}-${{ stack | replace('/', '-') }}
var_files:
  - tfvars/base.tfvars
  - {path: 'tfvars/${{ env }}.tfvars', optional: true}
generate:
  labels.tf: |
    locals {
      labels = ${{ {'env': env, 'stack': stack} | hcl }}
    }

stacks:
  regional: {only: [], for_each: '${{ vars.regions }}', tags: [platform]}
  network:
    extends: regional
    inputs: {cidr: '${{ each.value }}'}
  kms: {extends: regional}
  cluster:
    extends: regional
    inputs:
      subnets: ${{ output('network/' ~ each.key ~ '.subnets') }}
  db:
    extends: regional
    inputs:
      subnets: ${{ output('network/' ~ each.key ~ '.subnets') }}
      kms_key_id: ${{ output('kms/' ~ each.key ~ '.key_id', mock='key-mock') }}
      password: ${{ secret(getenv('DB_PASSWORD', 'only-an-example')) }}
    hooks:
      before_up: [sh policy.sh]
  dns: {only: [prod]}
  edge:
    inputs:
      zone: ${{ output('dns.zone', env='prod') }}
      origins: ${{ vars.regions | keys | collect(region, output('api/' ~ region ~ '.url')) }}
  monitoring:
    after: [api, worker]
    inputs:
      pager: ${{ output('directory.pager', default='ops@example.com') }}
  directory:
    external: true
    backend: {local: {path: legacy/directory.json}}

envs:
  dev: {}
  pr-*: {extends: dev}
  prod:
    vars:
      regions: {eu-west-1: 10.1.0.0/16, us-east-1: 10.2.0.0/16}
    stacks:
      kms: {protect: true}
      db: {protect: [terraform_data.database]}
