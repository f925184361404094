# Each stack is a plain OpenTofu or Terraform root module, in stacks/<name>.

# To pin the engine, which orch then downloads where it is missing:
# engine: tofu@1.11.5

# State is kept in .orch-state/, on this machine alone, until there is a backend:
# backend:
#   s3:
#     bucket: my-state
#     key: ${{ env }}/${{ stack }}.tfstate
#     region: eu-west-1

# Offered to every stack that declares the variable.
inputs:
  environment: ${{ env }}

# Each stack's base values, and then its env's. `inputs` are stronger than both.
var_files:
  - path: stacks/${{ stack }}/tfvars/base.tfvars
    optional: true
  - path: stacks/${{ stack }}/tfvars/${{ env }}.tfvars
    optional: true

stacks:
  network:
    inputs:
      cidr: 10.0.0.0/16

  app:
    inputs:
      # output() passes a value, and makes app wait for network.
      network_id: ${{ output('network.network_id') }}

# Choose one with -e. The default is dev.
envs:
  dev: {}
  prod:
    stacks:
      network:
        inputs:
          cidr: 10.1.0.0/16
        # Refuses whatever would delete or replace one of its resources.
        protect: true
