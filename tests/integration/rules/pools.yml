global:
  resource_pool_store:
    class: tpv.core.resource_pool.InMemoryAllocationStore
pools:
  per_user:
    max_concurrent_mem: 30
