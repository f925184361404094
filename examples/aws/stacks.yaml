vars:
  region: eu-west-1

backend:
  s3:
    bucket: acme-terraform-state
    key: ${{ env }}/${{ stack }}.tfstate
    # One state bucket serves every env, wherever the env itself runs.
    region: eu-west-1
    encrypt: true
    use_lockfile: true

inputs:
  environment: ${{ env }}
  region: ${{ vars.region }}

stacks:
  network:
    inputs:
      cidr: 10.10.0.0/16
      zones: [a, b]

  kms: {}

  storage:
    inputs:
      # The provider checks the form of an ARN, so the mock must look like one.
      kms_key_arn: ${{ output('kms.key_arn', mock='arn:aws:kms:eu-west-1:111122223333:key/mock') }}

  app:
    inputs:
      vpc_id: ${{ output('network.vpc_id', mock='vpc-00000000') }}
      subnet_cidrs: ${{ output('network.subnet_cidrs', mock=['10.0.0.0/24']) }}
      kms_key_arn: ${{ output('kms.key_arn', mock='arn:aws:kms:eu-west-1:111122223333:key/mock') }}
      bucket: ${{ output('storage.bucket', mock='mock-bucket') }}

envs:
  dev:
    stacks:
      storage:
        inputs: {force_destroy: true}

  prod:
    vars: {region: eu-central-1}
    stacks:
      network:
        inputs:
          cidr: 10.20.0.0/16
          zones: [a, b, c]
      kms:
        inputs: {deletion_window_days: 30}
      app:
        inputs: {log_retention_days: 365}
