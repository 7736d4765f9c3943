- endpoint: gitea
  path: /repos/shop/website
  json: {name: website, description: The pages of the shop, private: true, clone_url: "https://git.example/shop/website.git"}
- {endpoint: gitea, path: /users/shop.website, json: {id: 3}}
- {endpoint: gitea, path: /repos/shop/website/collaborators/shop.website, status: 204}
- {endpoint: gitea, path: /users/shop.website/tokens, json: [{id: 1, name: oarlock, scopes: ["write:repository"]}]}
- {endpoint: gitea, external: /repos/shop/website}
- {endpoint: gitea, external: /users/shop.website}
- {endpoint: gitea, external: /repos/shop/website/collaborators/shop.website}
- {endpoint: gitea, external: "/users/shop.website/tokens?name=oarlock", status: 201, json: {sha1: an-example-token}}
