image: shop:1
replicas: 1
owner: ""
storage: false
voucher: false
cache:
  enabled: false
