# Four stacks in three waves: network and kms, then db, then app.
# Each is a plain root module in stacks/<name>. With no `backend`, state is
# kept in .orch-state/.

# Offered to every stack that declares the variable.
inputs:
  environment: ${{ env }}

stacks:
  network:
    inputs:
      cidr: 10.0.0.0/16

  kms: {}

  db:
    inputs:
      # output() passes a value, and makes db wait for network.
      subnets: ${{ output('network.subnets') }}
      # A mock lets db be planned before the key exists. It is never applied.
      kms_key_id: ${{ output('kms.key_id', mock='key-mock') }}
      size: small

  app:
    inputs:
      database_url: postgres://${{ output('db.host') }}/app
      # Sensitive in db, so orch masks it in all that it prints.
      database_password: ${{ output('db.password') }}

envs:
  dev: {}
  prod:
    stacks:
      network:
        inputs: {cidr: 10.1.0.0/16}
      db:
        inputs: {size: large}
      app:
        inputs: {replicas: 3}
