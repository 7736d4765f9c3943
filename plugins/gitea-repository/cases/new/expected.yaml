# oarlock format 3
delete:
  method: DELETE
  path: /repos/shop/website
endpoint: gitea
external: /repos/shop/website
write:
  headers:
    content-type: application/json
  json:
    description: The pages of the shop
    name: website
    private: true
  method: POST
  path: /orgs/shop/repos
---
delete:
  method: DELETE
  path: /admin/users/shop.website
endpoint: gitea
external: /users/shop.website
write:
  headers:
    content-type: application/json
  json:
    email: shop.website@noreply.example
    must_change_password: false
    password: ys3pipf4xdy2k5ebyehzmbc23x4hh54p
    username: shop.website
  method: POST
  path: /admin/users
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
    message: waiting for the repository's user
    observedGeneration: 1
    reason: Incomplete
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for the repository's user
    observedGeneration: 1
    reason: Incomplete
    status: "True"
    type: Reconciling
  observedGeneration: 1
