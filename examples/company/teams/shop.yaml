stacks:
  api:
    extends: regional
    source: modules/service
    tags: [shop]
    inputs:
      cluster: ${{ output('cluster/' ~ each.key ~ '.id') }}
      database_url: ${{ output('db/' ~ each.key ~ '.url') }}
  worker: {extends: api, inputs: {replicas: 1}}
