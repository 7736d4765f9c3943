# oarlock format 3
delete:
  method: DELETE
  path: /repos/shop/website
endpoint: gitea
external: /repos/shop/website
---
delete:
  method: DELETE
  path: /admin/users/shop.website
endpoint: gitea
external: /users/shop.website
---
delete:
  method: DELETE
  path: /repos/shop/website/collaborators/shop.website
endpoint: gitea
external: /repos/shop/website/collaborators/shop.website
---
delete:
  method: DELETE
  path: /users/shop.website/tokens/{id}
endpoint: gitea
external: /users/shop.website/tokens?name=oarlock
lookUpId:
  fields:
    name: oarlock
  id: /id
  items: ""
  path: /users/shop.website/tokens
---
apiVersion: v1
data:
  password: YW4tZXhhbXBsZS10b2tlbg==
  username: c2hvcC53ZWJzaXRl
kind: Secret
metadata:
  name: website
  namespace: shop
---
apiVersion: examples.oarlock.dev/v1
kind: Repository
metadata:
  name: website
  namespace: shop
spec:
  description: The pages of the shop
  public: false
  retain: false
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  observedGeneration: 1
  url: https://git.example/shop/website.git
