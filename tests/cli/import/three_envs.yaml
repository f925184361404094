# Written by `orch import terragrunt`. Edit it freely.
version: 1
loose_inputs: true

backend:
  s3:
    bucket: acme
    key: ${{ env }}/${{ stack }}/tf.tfstate
    region: eu-west-1

vars:
  region: eu-west-1

inputs:
  team: platform

generate:
  provider.tf: |
    provider "aws" {
      region = "${{ vars.region }}"
    }

stacks:
  backup:
    only: [prod]
    source: box
    after: [db]
    protect: true
  db:
    source: box
    inputs:
      name: ${{ output('vpc.id') }}
      size: 1
  vpc:
    source: box
    inputs:
      name: main-${{ env }}

envs:
  dev: {}
  prod:
    vars:
      region: us-east-1
    stacks:
      db:
        inputs:
          size: 8
  staging: {}
