apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: wasmcontrollers.oarlock.dev
spec:
  group: oarlock.dev
  names:
    categories:
    - oarlock
    kind: WasmController
    plural: wasmcontrollers
    singular: wasmcontroller
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.parent.kind
      name: Parent
      type: string
    - jsonPath: .status.current.version
      name: Version
      type: string
    - jsonPath: .status.rollout.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.parents.total
      name: Parents
      type: integer
    - jsonPath: .status.parents.ready
      name: Parents-Ready
      type: integer
    - jsonPath: .status.parents.stalled
      name: Stalled
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Runs a WebAssembly plugin as the controller of a kind, within a grant.
        properties:
          spec:
            description: The plugin, the parents that it reconciles, and what it may read and write.
            properties:
              children:
                description: The objects that the plugin may return as children.
                items:
                  properties:
                    adoption:
                      description: |-
                        Whether the host adopts an existing object that has a child's name. Uncontrolled adopts an object that has
                        no controller ownerReference. An adopted Namespace is never deleted. The default is Never.
                      enum:
                      - Never
                      - Uncontrolled
                      type: string
                    apiVersion:
                      description: The children's API group, and the version in which the plugin sees them.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    ignoreFields:
                      description: |-
                        JSON Pointers to fields that the host sets only when it creates a child, so that others can change them. A *
                        matches any index or key.
                      items:
                        maxLength: 1024
                        pattern: ^(/([^/~]|~[01])+)+$
                        type: string
                      maxItems: 64
                      type: array
                    kind:
                      description: The children's kind.
                      maxLength: 63
                      pattern: ^[A-Za-z][-A-Za-z0-9]*$
                      type: string
                    names:
                      description: Globs for the names that the objects may have. The default is every name.
                      items:
                        type: string
                      type: array
                    namespaces:
                      description: |-
                        Globs for the namespaces that the children may be in. The default is ".", which means the parent's
                        namespace, the parent itself if it is a Namespace, and Namespaces that are its children. kube-* and the
                        host's namespace must be named literally.
                      items:
                        type: string
                      type: array
                    prune:
                      description: |-
                        With Confirm, the host prunes or recreates a child only after someone runs `oarlock prune`, or approves a held
                        rollout that warned of the loss. The default is Confirm for
                        PersistentVolumeClaim, PersistentVolume, VolumeSnapshot, Namespace and CustomResourceDefinition,
                        and Auto for other kinds.
                      enum:
                      - Auto
                      - Confirm
                      - null
                      nullable: true
                      type: string
                  required:
                  - apiVersion
                  - kind
                  type: object
                  x-kubernetes-validations:
                  - message: Oarlock's own kinds cannot be children
                    rule: "!self.apiVersion.startsWith('oarlock.dev/')"
                  - message: Namespace children need names
                    rule: self.apiVersion != 'v1' || self.kind != 'Namespace' || (has(self.names) && size(self.names) > 0)
                maxItems: 128
                type: array
              config:
                description: |-
                  The plugin's own settings, validated against its configSchema. At most 256 KiB as JSON. A change starts a
                  rollout.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              delegate:
                description: |-
                  Lets a team choose the module and the config, and approve rollouts, through the WasmRollout of the same name in its
                  namespace. spec.plugin and spec.config are then only where that WasmRollout starts from.
                nullable: true
                properties:
                  namespace:
                    description: The team's namespace. It cannot be the host's.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - namespace
                type: object
              endpoints:
                description: The HTTP APIs that the plugin may read, and in which it may have externals.
                items:
                  description: An HTTP API, and what the plugin may ask of it.
                  properties:
                    adoption:
                      description: |-
                        Whether a parent adopts an external that exists already. Uncontrolled adopts an external that is no other
                        parent's. The default is Never.
                      enum:
                      - Never
                      - Uncontrolled
                      type: string
                    allowHeaders:
                      description: The headers that the plugin may set, besides Accept, Content-Type, If-Match, If-None-Match and Idempotency-Key.
                      items:
                        type: string
                      maxItems: 32
                      type: array
                    auth:
                      description: How the host logs in. The plugin never sees the login.
                      properties:
                        basic:
                          description: Sends the Secret's keys username and password.
                          nullable: true
                          properties:
                            secretRef:
                              description: A Secret of the host's namespace.
                              properties:
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                          required:
                          - secretRef
                          type: object
                        bearer:
                          description: Sends a token in the header Authorization.
                          nullable: true
                          properties:
                            secretRef:
                              description: The token, in a Secret of the host's namespace.
                              properties:
                                key:
                                  description: The key in the Secret. The default is token.
                                  nullable: true
                                  type: string
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                          required:
                          - secretRef
                          type: object
                        header:
                          description: Sends a token in a header of its own.
                          nullable: true
                          properties:
                            name:
                              description: The header's name, such as X-Vault-Token.
                              maxLength: 128
                              type: string
                            secretRef:
                              description: The header's value, in a Secret of the host's namespace.
                              properties:
                                key:
                                  description: The key in the Secret. The default is token.
                                  nullable: true
                                  type: string
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                          required:
                          - name
                          - secretRef
                          type: object
                        oauth2:
                          description: Gets a token with OAuth's client credentials, which are the Secret's keys client-id and client-secret.
                          nullable: true
                          properties:
                            parameters:
                              additionalProperties:
                                type: string
                              description: More parameters for the token request, such as audience.
                              type: object
                            scopes:
                              description: The scopes to ask for.
                              items:
                                type: string
                              type: array
                            secretRef:
                              description: A Secret of the host's namespace.
                              properties:
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                            tokenUrl:
                              description: The URL at which the host asks for a token.
                              maxLength: 2048
                              type: string
                          required:
                          - secretRef
                          - tokenUrl
                          type: object
                        tls:
                          description: Presents the client certificate in the Secret's keys tls.crt and tls.key. It can be combined with another login.
                          nullable: true
                          properties:
                            secretRef:
                              description: A Secret of the host's namespace.
                              properties:
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                          required:
                          - secretRef
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: give only one of bearer, basic, header and oauth2
                        rule: "[has(self.bearer), has(self.basic), has(self.header), has(self.oauth2)].filter(it, it).size() <= 1"
                    caBundle:
                      description: Certificate authorities to trust besides the system's, as PEM or as PEM in base64.
                      type: string
                    headers:
                      additionalProperties:
                        type: string
                      description: Headers that the host adds to every request, such as an API version.
                      maxProperties: 32
                      type: object
                    insecure:
                      description: Allows an http:// URL that is not on loopback, over which the login travels unencrypted.
                      type: boolean
                    loginCheck:
                      description: |-
                        A path that answers a GET with success only if the login is valid. Only the host sees the reply.
                        An endpoint that allows DELETE needs one.
                      maxLength: 1024
                      nullable: true
                      type: string
                    methods:
                      description: The methods that the plugin may use.
                      items:
                        enum:
                        - GET
                        - PUT
                        - POST
                        - PATCH
                        - DELETE
                        type: string
                      maxItems: 8
                      type: array
                    name:
                      description: The name by which the plugin refers to the endpoint.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    paths:
                      description: |-
                        Globs for the paths that the plugin may use. {namespace} and {name} are the parent's. A * matches within one
                        segment, and a final /** matches one or more segments. A query may have only the parameters that the glob lists.
                      items:
                        maxLength: 1024
                        type: string
                      maxItems: 128
                      type: array
                    pollInterval:
                      description: How often the host reads each path again that a parent depends on. The default is 1m.
                      nullable: true
                      pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                      type: string
                    prune:
                      description: |-
                        With Confirm, the host deletes an external of a parent that stays only after someone runs `oarlock prune`, or
                        approves a held rollout that warned of the loss. The default is Confirm.
                      enum:
                      - Auto
                      - Confirm
                      - null
                      nullable: true
                      type: string
                    requestsPerSecond:
                      description: The most requests that the host sends in a second. The default is 20.
                      format: uint32
                      maximum: 100000.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    sameAs:
                      description: |-
                        The URL under which the host records this system's externals. If the system moves, set this field to the URL
                        that it had first. The default is url.
                      maxLength: 2048
                      nullable: true
                      type: string
                    url:
                      description: The URL to which the plugin's paths are appended. It has no user name, query or fragment.
                      maxLength: 2048
                      type: string
                  required:
                  - name
                  - url
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              limits:
                default:
                  children: 2000
                  memory: 128Mi
                  output: 16Mi
                  timeout: 2s
                description: The resource limits of one call of the plugin.
                properties:
                  children:
                    default: 2000
                    description: The number of children, externals and patches in one response.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  memory:
                    default: 128Mi
                    description: The total size of the plugin's WebAssembly memories and tables.
                    pattern: ^[1-9][0-9]{0,9}(Ki|Mi|Gi|k|M|G)?$
                    type: string
                  output:
                    default: 16Mi
                    description: The total size of everything that one call returns.
                    pattern: ^[1-9][0-9]{0,9}(Ki|Mi|Gi|k|M|G)?$
                    type: string
                  timeout:
                    default: 2s
                    description: The CPU time of one call. Wall-clock time does not count, so other load on the host cannot cause a timeout.
                    pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                    type: string
                type: object
              manageChildCrds:
                additionalProperties:
                  type: boolean
                description: |-
                  The CRDs that the plugin brings for its children, by name. With true, the host creates and upgrades the CRD
                  during each rollout. With false, the host leaves the CRD alone. A rollout that adds or changes a CRD that is
                  not listed is held. `oarlock load` lists the plugin's CRDs.
                maxProperties: 1024
                type: object
              parent:
                description: The objects that the plugin reconciles.
                properties:
                  allowAnnotations:
                    description: Globs for the annotation keys that the plugin may set on a parent.
                    items:
                      type: string
                    type: array
                  allowConditions:
                    description: The condition types that a decorator may set on a parent. No other controller should set these types.
                    items:
                      type: string
                    maxItems: 64
                    type: array
                  allowDelete:
                    description: Whether the plugin may delete a parent.
                    type: boolean
                  allowLabels:
                    description: Globs for the label keys that the plugin may set on a parent.
                    items:
                      type: string
                    type: array
                  annotationSelector:
                    description: Only parents with these annotations.
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          properties:
                            key:
                              description: The label's key.
                              type: string
                            operator:
                              description: How the label must relate to the values.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values for the operators In and NotIn.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must have these values.
                        type: object
                    type: object
                  apiVersion:
                    description: The parent's group and version. The group is immutable.
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  kind:
                    description: The parent's kind. Immutable.
                    maxLength: 63
                    pattern: ^[A-Za-z][-A-Za-z0-9]*$
                    type: string
                  manageCrd:
                    description: |-
                      Whether the host updates the parent's CRD to the plugin's CRD during each rollout. The host never changes
                      the CRD's group, names or scope. `oarlock load` sets this field if the plugin contains a CRD.
                    nullable: true
                    type: boolean
                  role:
                    default: Own
                    description: |-
                      Own: the host writes the parent's status. Decorate: another controller owns the kind, so the host reports
                      through events. Immutable.
                    enum:
                    - Own
                    - Decorate
                    type: string
                  selector:
                    description: Only parents with these labels.
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          properties:
                            key:
                              description: The label's key.
                              type: string
                            operator:
                              description: How the label must relate to the values.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values for the operators In and NotIn.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must have these values.
                        type: object
                    type: object
                  watchNamespaces:
                    description: Only parents in these namespaces. An empty list means all namespaces.
                    items:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    type: array
                required:
                - apiVersion
                - kind
                type: object
                x-kubernetes-validations:
                - message: the parent's group, kind and role are immutable; make a new WasmController
                  rule: self.kind == oldSelf.kind && self.role == oldSelf.role && self.apiVersion.find('^.*/') == oldSelf.apiVersion.find('^.*/')
                - message: Oarlock's own kinds cannot be parents
                  rule: "!self.apiVersion.startsWith('oarlock.dev/')"
              patches:
                description: The fields that the plugin may set on objects that are someone else's.
                items:
                  description: Fields that the plugin may set on objects that are someone else's.
                  properties:
                    apiVersion:
                      description: The group and version in which the objects are patched.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    fields:
                      description: |-
                        JSON Pointers to the fields that the plugin may set, with all that is below them. A * matches any key, and any
                        item of a list. Of the metadata, only labels and annotations can be patched.
                      items:
                        maxLength: 1024
                        pattern: ^(/([^/~]|~[01])+)+$
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    kind:
                      description: The objects' kind.
                      maxLength: 63
                      pattern: ^[A-Za-z][-A-Za-z0-9]*$
                      type: string
                    names:
                      description: Globs for the names that the objects may have. The default is every name.
                      items:
                        type: string
                      type: array
                    namespaces:
                      description: |-
                        Globs for the namespaces that the objects may be in. The default is ".", the parent's namespace. kube-* and the
                        host's namespace must be named literally.
                      items:
                        type: string
                      type: array
                    onRelease:
                      description: |-
                        What becomes of a field when its patch leaves the plugin's response, or the parent goes. Restore puts back the
                        earlier value, Remove removes the field, and Keep leaves it. A field that someone has changed since is always
                        left. The default is Restore.
                      enum:
                      - Restore
                      - Remove
                      - Keep
                      type: string
                    selector:
                      description: Only objects with these labels.
                      properties:
                        matchExpressions:
                          description: Requirements that must all hold.
                          items:
                            properties:
                              key:
                                description: The label's key.
                                type: string
                              operator:
                                description: How the label must relate to the values.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for the operators In and NotIn.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have these values.
                          type: object
                      type: object
                  required:
                  - apiVersion
                  - fields
                  - kind
                  type: object
                  x-kubernetes-validations:
                  - message: Oarlock's own kinds cannot be patched
                    rule: "!self.apiVersion.startsWith('oarlock.dev/')"
                maxItems: 128
                type: array
              plugin:
                description: Where the module comes from.
                properties:
                  configMap:
                    description: A key of a ConfigMap in the host's namespace. The module may be gzipped.
                    nullable: true
                    properties:
                      key:
                        default: plugin.wasm
                        description: The key in the ConfigMap's binaryData.
                        type: string
                      name:
                        description: The ConfigMap's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  file:
                    description: A file below the host's --plugin-dir.
                    nullable: true
                    properties:
                      path:
                        description: The path, relative to --plugin-dir.
                        minLength: 1
                        type: string
                    required:
                    - path
                    type: object
                  files:
                    description: Files, such as a published Helm chart, that the host packs with the module, as `oarlock pack` would.
                    nullable: true
                    properties:
                      inline:
                        additionalProperties:
                          maxLength: 16384
                          type: string
                        description: |-
                          The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
                          a file of the same path.
                        maxProperties: 16
                        type: object
                      oci:
                        description: A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
                        nullable: true
                        properties:
                          image:
                            description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          pollInterval:
                            description: |-
                              How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                              unset, the host resolves the tag once for each change of the spec.
                            nullable: true
                            pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                            type: string
                          publicKeys:
                            description: Require a cosign signature by one of these PEM public keys.
                            items:
                              type: string
                            type: array
                          pullSecretRef:
                            description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                            nullable: true
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          semver:
                            description: |-
                              Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                              host moves to a lower version only when `image` or `semver` changes.
                            maxLength: 512
                            minLength: 1
                            nullable: true
                            type: string
                        required:
                        - image
                        type: object
                    type: object
                  namespace:
                    description: "Internal: the team's namespace, if the ConfigMap and the pull secrets are there and not in the host's."
                    nullable: true
                    type: string
                  oci:
                    description: An artifact in an OCI registry.
                    nullable: true
                    properties:
                      image:
                        description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                        maxLength: 1024
                        minLength: 1
                        type: string
                      pollInterval:
                        description: |-
                          How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                          unset, the host resolves the tag once for each change of the spec.
                        nullable: true
                        pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                        type: string
                      publicKeys:
                        description: Require a cosign signature by one of these PEM public keys.
                        items:
                          type: string
                        type: array
                      pullSecretRef:
                        description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                        nullable: true
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      semver:
                        description: |-
                          Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                          host moves to a lower version only when `image` or `semver` changes.
                        maxLength: 512
                        minLength: 1
                        nullable: true
                        type: string
                    required:
                    - image
                    type: object
                  sha256:
                    description: |-
                      If set, the host refuses a module that does not have this SHA-256 after unzipping, and after packing it with
                      `files`.
                    nullable: true
                    pattern: ^[0-9a-f]{64}$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of oci, configMap and file
                  rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
              reads:
                description: The other objects that the plugin may read.
                items:
                  properties:
                    apiVersion:
                      description: The group and version that the plugin reads.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    kind:
                      description: The kind that the plugin reads.
                      maxLength: 63
                      pattern: ^[A-Za-z][-A-Za-z0-9]*$
                      type: string
                    names:
                      description: Globs for the names that the objects may have. The default is every name.
                      items:
                        type: string
                      type: array
                    namespaces:
                      description: |-
                        Globs for the namespaces that the plugin may read. The default is ".", the namespace of the parent or of the
                        object that a policy evaluates.
                      items:
                        type: string
                      type: array
                    selector:
                      description: Only objects with these labels.
                      properties:
                        matchExpressions:
                          description: Requirements that must all hold.
                          items:
                            properties:
                              key:
                                description: The label's key.
                                type: string
                              operator:
                                description: How the label must relate to the values.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for the operators In and NotIn.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have these values.
                          type: object
                      type: object
                  required:
                  - apiVersion
                  - kind
                  type: object
                maxItems: 128
                type: array
              resyncPeriod:
                default: 10h
                description: |-
                  How often the host applies the children again even if nothing has changed. A resync skips create-only children,
                  and children that the plugin lists with keep-child.
                pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                type: string
              rollout:
                default:
                  allowPins: false
                  approval: Auto
                  historyLimit: 5
                  maxDeletes: 0
                  minReady: 30s
                  onFailure: RollBack
                  stepTimeout: 10m
                description: How a new module or config is rolled out to the parents.
                properties:
                  allowPins:
                    default: false
                    description: |-
                      Whether the annotation oarlock.dev/revision can pin a parent to a revision in status.history, and the annotation
                      oarlock.dev/version to a version of the plugin. `oarlock load` sets this field for a plugin that requests it, as a
                      chart does.
                    type: boolean
                  approval:
                    default: Auto
                    description: With Manual, the host holds every revision after its rehearsal, until it is approved.
                    enum:
                    - Auto
                    - Manual
                    type: string
                  historyLimit:
                    default: 5
                    description: How many entries status.history keeps.
                    format: int64
                    maximum: 50.0
                    minimum: 1.0
                    type: integer
                  maxDeletes:
                    default: 0
                    description: |-
                      Hold a revision that would delete or recreate more children than this: a number, or a
                      percentage of all children.
                    minimum: 0.0
                    nullable: true
                    pattern: ^(100|[1-9]?[0-9])%$
                    x-kubernetes-int-or-string: true
                  minReady:
                    default: 30s
                    description: |-
                      How long a container must stay up to count as healthy, after a step has restarted it or after it has
                      crashed. With `0s`, it only has to be ready.
                    pattern: ^[0-9]{1,6}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                    type: string
                  onFailure:
                    default: RollBack
                    description: |-
                      What happens when a step stalls a parent, crashes its Pods or times out. RollBack moves the parents back to
                      the current revision. Hold moves no parent back, and holds the rollout.
                    enum:
                    - RollBack
                    - Hold
                    type: string
                  stepTimeout:
                    default: 10m
                    description: How long a parent may take to become ready on a new revision. If a parent takes longer, the step fails.
                    pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                    type: string
                  steps:
                    description: |-
                      The stages of a rollout. Each step moves more parents to the new revision, and after the last step all
                      remaining parents move. The default steps are one canary for each kind of change, 10% and 50%. An empty list moves all parents at
                      once.
                    items:
                      properties:
                        approval:
                          description: With Manual, the host holds the rollout before this step, until it is approved.
                          enum:
                          - Auto
                          - Manual
                          type: string
                        canary:
                          description: Move only one parent. The host picks a ready parent that the revision changes.
                          type: boolean
                        namespaceSelector:
                          description: Only parents in namespaces with these labels.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    description: The label's key.
                                    type: string
                                  operator:
                                    description: How the label must relate to the values.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values for the operators In and NotIn.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must have these values.
                              type: object
                          type: object
                        percent:
                          description: Only this share of the parents, chosen by a hash of their UIDs.
                          format: int64
                          maximum: 100.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        selector:
                          description: Only parents with these labels.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    description: The label's key.
                                    type: string
                                  operator:
                                    description: How the label must relate to the values.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values for the operators In and NotIn.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must have these values.
                              type: object
                          type: object
                        soak:
                          description: How long the moved parents must stay ready before the step passes. The soak replaces minReady for this step.
                          nullable: true
                          pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                          type: string
                      type: object
                    maxItems: 20
                    nullable: true
                    type: array
                type: object
              serviceAccountName:
                description: |-
                  The service account, in the host's namespace, that the host impersonates for this controller. The host's own
                  service account is not allowed. The default is controller-NAME.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              suspend:
                default: false
                description: If true, the host loads and rehearses the plugin, but writes to no parent or child.
                type: boolean
              takeOver:
                description: Identifies a stopped controller whose children this controller may adopt.
                properties:
                  fieldManagers:
                    description: |-
                      The old controller's field managers. The host adopts an object that one of them has written, if the object
                      has no controller ownerReference or has one to the parent. The host then owns those managers' fields.
                    items:
                      maxLength: 128
                      minLength: 1
                      type: string
                    maxItems: 16
                    type: array
                  finalizers:
                    description: The old controller's finalizers. The host removes these finalizers from parents and from their children.
                    items:
                      maxLength: 317
                      minLength: 1
                      type: string
                    maxItems: 16
                    type: array
                  owners:
                    description: |-
                      The old parents' kinds, each as KIND.GROUP. The host adopts an object whose controller ownerReference is to
                      such a kind, and removes the object's ownerReferences to these kinds.
                    items:
                      maxLength: 317
                      minLength: 1
                      type: string
                    maxItems: 16
                    type: array
                type: object
                x-kubernetes-validations:
                - message: Oarlock's own field managers cannot be taken over
                  rule: "!has(self.fieldManagers) || self.fieldManagers.all(name, !name.startsWith('oarlock'))"
                - message: Oarlock's own finalizers cannot be taken over
                  rule: "!has(self.finalizers) || self.finalizers.all(name, !name.contains('oarlock.dev/'))"
            required:
            - parent
            - plugin
            type: object
          status:
            description: The state that the host reports.
            nullable: true
            properties:
              attempts:
                description: |-
                  Revisions that were tried after the current one, but did not finish rolling out. A parent stays on such a
                  revision if that revision has already run a `once` child, such as a migration Job, for the parent.
                items:
                  description: A revision that has reached some parents, and has not completed.
                  properties:
                    revision:
                      default: ""
                      description: The revision.
                      type: string
                    started:
                      default: ""
                      description: When the first step of the revision's rollout began.
                      type: string
                  type: object
                type: array
              behind:
                description: The parents that the current revision has not yet reconciled, such as paused parents.
                items:
                  description: Parents that a completed rollout did not reach, such as paused ones.
                  properties:
                    outside:
                      description: If set, the rollout watched only these namespaces, so it also missed every parent outside them.
                      items:
                        type: string
                      type: array
                    parents:
                      description: "Internal: hashes of the parents in this entry."
                      type: string
                    revision:
                      default: ""
                      description: The revision that last reconciled the parents in this entry.
                      type: string
                  type: object
                type: array
              candidate:
                description: The revision that is being rolled out, or that was rolled back.
                nullable: true
                properties:
                  config:
                    description: The revision's config. A history entry omits a config that another field of the status already has.
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                  filesManifest:
                    description: The digest of the OCI manifest to which the files' reference resolved.
                    nullable: true
                    type: string
                  filesTag:
                    description: The tag that the files' `semver` chose.
                    nullable: true
                    type: string
                  manifest:
                    description: The digest of the OCI manifest to which the image reference resolved.
                    nullable: true
                    type: string
                  plugin:
                    description: Where to get the module again.
                    properties:
                      configMap:
                        description: A key of a ConfigMap in the host's namespace. The module may be gzipped.
                        nullable: true
                        properties:
                          key:
                            default: plugin.wasm
                            description: The key in the ConfigMap's binaryData.
                            type: string
                          name:
                            description: The ConfigMap's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      file:
                        description: A file below the host's --plugin-dir.
                        nullable: true
                        properties:
                          path:
                            description: The path, relative to --plugin-dir.
                            minLength: 1
                            type: string
                        required:
                        - path
                        type: object
                      files:
                        description: Files, such as a published Helm chart, that the host packs with the module, as `oarlock pack` would.
                        nullable: true
                        properties:
                          inline:
                            additionalProperties:
                              maxLength: 16384
                              type: string
                            description: |-
                              The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
                              a file of the same path.
                            maxProperties: 16
                            type: object
                          oci:
                            description: A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
                            nullable: true
                            properties:
                              image:
                                description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                                maxLength: 1024
                                minLength: 1
                                type: string
                              pollInterval:
                                description: |-
                                  How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                                  unset, the host resolves the tag once for each change of the spec.
                                nullable: true
                                pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                                type: string
                              publicKeys:
                                description: Require a cosign signature by one of these PEM public keys.
                                items:
                                  type: string
                                type: array
                              pullSecretRef:
                                description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                                nullable: true
                                properties:
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - name
                                type: object
                              semver:
                                description: |-
                                  Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                                  host moves to a lower version only when `image` or `semver` changes.
                                maxLength: 512
                                minLength: 1
                                nullable: true
                                type: string
                            required:
                            - image
                            type: object
                        type: object
                      namespace:
                        description: "Internal: the team's namespace, if the ConfigMap and the pull secrets are there and not in the host's."
                        nullable: true
                        type: string
                      oci:
                        description: An artifact in an OCI registry.
                        nullable: true
                        properties:
                          image:
                            description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          pollInterval:
                            description: |-
                              How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                              unset, the host resolves the tag once for each change of the spec.
                            nullable: true
                            pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                            type: string
                          publicKeys:
                            description: Require a cosign signature by one of these PEM public keys.
                            items:
                              type: string
                            type: array
                          pullSecretRef:
                            description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                            nullable: true
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          semver:
                            description: |-
                              Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                              host moves to a lower version only when `image` or `semver` changes.
                            maxLength: 512
                            minLength: 1
                            nullable: true
                            type: string
                        required:
                        - image
                        type: object
                      sha256:
                        description: |-
                          If set, the host refuses a module that does not have this SHA-256 after unzipping, and after packing it with
                          `files`.
                        nullable: true
                        pattern: ^[0-9a-f]{64}$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of oci, configMap and file
                      rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                  resolvedFor:
                    description: The generation of the spec for which the references were resolved.
                    format: int64
                    nullable: true
                    type: integer
                  revision:
                    description: Identifies the module together with its config.
                    type: string
                  sha256:
                    description: The module's digest.
                    type: string
                  tag:
                    description: The tag that the module's `semver` chose.
                    nullable: true
                    type: string
                  version:
                    description: The version that the plugin gives itself.
                    type: string
                required:
                - plugin
                - revision
                - sha256
                type: object
              childKinds:
                description: The rules of spec.children, and removed rules whose kinds still have children.
                items:
                  properties:
                    adoption:
                      description: |-
                        Whether the host adopts an existing object that has a child's name. Uncontrolled adopts an object that has
                        no controller ownerReference. An adopted Namespace is never deleted. The default is Never.
                      enum:
                      - Never
                      - Uncontrolled
                      type: string
                    apiVersion:
                      description: The children's API group, and the version in which the plugin sees them.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    ignoreFields:
                      description: |-
                        JSON Pointers to fields that the host sets only when it creates a child, so that others can change them. A *
                        matches any index or key.
                      items:
                        maxLength: 1024
                        pattern: ^(/([^/~]|~[01])+)+$
                        type: string
                      maxItems: 64
                      type: array
                    kind:
                      description: The children's kind.
                      maxLength: 63
                      pattern: ^[A-Za-z][-A-Za-z0-9]*$
                      type: string
                    names:
                      description: Globs for the names that the objects may have. The default is every name.
                      items:
                        type: string
                      type: array
                    namespaces:
                      description: |-
                        Globs for the namespaces that the children may be in. The default is ".", which means the parent's
                        namespace, the parent itself if it is a Namespace, and Namespaces that are its children. kube-* and the
                        host's namespace must be named literally.
                      items:
                        type: string
                      type: array
                    prune:
                      description: |-
                        With Confirm, the host prunes or recreates a child only after someone runs `oarlock prune`, or approves a held
                        rollout that warned of the loss. The default is Confirm for
                        PersistentVolumeClaim, PersistentVolume, VolumeSnapshot, Namespace and CustomResourceDefinition,
                        and Auto for other kinds.
                      enum:
                      - Auto
                      - Confirm
                      - null
                      nullable: true
                      type: string
                  required:
                  - apiVersion
                  - kind
                  type: object
                  x-kubernetes-validations:
                  - message: Oarlock's own kinds cannot be children
                    rule: "!self.apiVersion.startsWith('oarlock.dev/')"
                  - message: Namespace children need names
                    rule: self.apiVersion != 'v1' || self.kind != 'Namespace' || (has(self.names) && size(self.names) > 0)
                type: array
              conditions:
                description: |-
                  Ready is true when the revision that the spec names is in use. Stalled parents do not affect Ready. Reconciling
                  and Stalled are present only while they are true.
                items:
                  properties:
                    lastTransitionTime:
                      default: ""
                      description: When the status last changed.
                      type: string
                    message:
                      default: ""
                      description: A human-readable explanation.
                      type: string
                    observedGeneration:
                      description: The generation that the condition is about.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      description: The cause, as one CamelCase word.
                      type: string
                    status:
                      default: ""
                      description: True, False or Unknown.
                      type: string
                    type:
                      default: ""
                      description: What the condition is about.
                      type: string
                  type: object
                type: array
              crd:
                description: The state of the CRDs that the host manages.
                properties:
                  childrenSettledFor:
                    description: A digest of the modules and the names for which the CRDs of spec.manageChildCrds were last upgraded.
                    type: string
                  converter:
                    description: The revision that converts parents between the CRD's versions.
                    nullable: true
                    properties:
                      config:
                        description: The revision's config. A history entry omits a config that another field of the status already has.
                        type: object
                        x-kubernetes-map-type: atomic
                        x-kubernetes-preserve-unknown-fields: true
                      filesManifest:
                        description: The digest of the OCI manifest to which the files' reference resolved.
                        nullable: true
                        type: string
                      filesTag:
                        description: The tag that the files' `semver` chose.
                        nullable: true
                        type: string
                      manifest:
                        description: The digest of the OCI manifest to which the image reference resolved.
                        nullable: true
                        type: string
                      plugin:
                        description: Where to get the module again.
                        properties:
                          configMap:
                            description: A key of a ConfigMap in the host's namespace. The module may be gzipped.
                            nullable: true
                            properties:
                              key:
                                default: plugin.wasm
                                description: The key in the ConfigMap's binaryData.
                                type: string
                              name:
                                description: The ConfigMap's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          file:
                            description: A file below the host's --plugin-dir.
                            nullable: true
                            properties:
                              path:
                                description: The path, relative to --plugin-dir.
                                minLength: 1
                                type: string
                            required:
                            - path
                            type: object
                          files:
                            description: Files, such as a published Helm chart, that the host packs with the module, as `oarlock pack` would.
                            nullable: true
                            properties:
                              inline:
                                additionalProperties:
                                  maxLength: 16384
                                  type: string
                                description: |-
                                  The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
                                  a file of the same path.
                                maxProperties: 16
                                type: object
                              oci:
                                description: A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
                                nullable: true
                                properties:
                                  image:
                                    description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                                    maxLength: 1024
                                    minLength: 1
                                    type: string
                                  pollInterval:
                                    description: |-
                                      How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                                      unset, the host resolves the tag once for each change of the spec.
                                    nullable: true
                                    pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                                    type: string
                                  publicKeys:
                                    description: Require a cosign signature by one of these PEM public keys.
                                    items:
                                      type: string
                                    type: array
                                  pullSecretRef:
                                    description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                                    nullable: true
                                    properties:
                                      name:
                                        description: The Secret's name.
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                        type: string
                                    required:
                                    - name
                                    type: object
                                  semver:
                                    description: |-
                                      Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                                      host moves to a lower version only when `image` or `semver` changes.
                                    maxLength: 512
                                    minLength: 1
                                    nullable: true
                                    type: string
                                required:
                                - image
                                type: object
                            type: object
                          namespace:
                            description: "Internal: the team's namespace, if the ConfigMap and the pull secrets are there and not in the host's."
                            nullable: true
                            type: string
                          oci:
                            description: An artifact in an OCI registry.
                            nullable: true
                            properties:
                              image:
                                description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                                maxLength: 1024
                                minLength: 1
                                type: string
                              pollInterval:
                                description: |-
                                  How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                                  unset, the host resolves the tag once for each change of the spec.
                                nullable: true
                                pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                                type: string
                              publicKeys:
                                description: Require a cosign signature by one of these PEM public keys.
                                items:
                                  type: string
                                type: array
                              pullSecretRef:
                                description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                                nullable: true
                                properties:
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - name
                                type: object
                              semver:
                                description: |-
                                  Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                                  host moves to a lower version only when `image` or `semver` changes.
                                maxLength: 512
                                minLength: 1
                                nullable: true
                                type: string
                            required:
                            - image
                            type: object
                          sha256:
                            description: |-
                              If set, the host refuses a module that does not have this SHA-256 after unzipping, and after packing it with
                              `files`.
                            nullable: true
                            pattern: ^[0-9a-f]{64}$
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of oci, configMap and file
                          rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                      resolvedFor:
                        description: The generation of the spec for which the references were resolved.
                        format: int64
                        nullable: true
                        type: integer
                      revision:
                        description: Identifies the module together with its config.
                        type: string
                      sha256:
                        description: The module's digest.
                        type: string
                      tag:
                        description: The tag that the module's `semver` chose.
                        nullable: true
                        type: string
                      version:
                        description: The version that the plugin gives itself.
                        type: string
                    required:
                    - plugin
                    - revision
                    - sha256
                    type: object
                  pending:
                    description: Whether the CRD has yet to get the current revision's defaults, validation and storage version.
                    type: boolean
                  widened:
                    description: Whether the CRD's validation has been loosened for a candidate.
                    type: boolean
                  withoutDefaults:
                    description: |-
                      The revisions that Oarlock's first release rolled out. The host gives such a revision its parents without adding
                      the defaults of the plugin's own CRD. A revision leaves the list when it is rolled out again.
                    items:
                      type: string
                    type: array
                type: object
              current:
                description: "The current revision: the last one whose rollout completed."
                nullable: true
                properties:
                  config:
                    description: The revision's config. A history entry omits a config that another field of the status already has.
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                  filesManifest:
                    description: The digest of the OCI manifest to which the files' reference resolved.
                    nullable: true
                    type: string
                  filesTag:
                    description: The tag that the files' `semver` chose.
                    nullable: true
                    type: string
                  manifest:
                    description: The digest of the OCI manifest to which the image reference resolved.
                    nullable: true
                    type: string
                  plugin:
                    description: Where to get the module again.
                    properties:
                      configMap:
                        description: A key of a ConfigMap in the host's namespace. The module may be gzipped.
                        nullable: true
                        properties:
                          key:
                            default: plugin.wasm
                            description: The key in the ConfigMap's binaryData.
                            type: string
                          name:
                            description: The ConfigMap's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      file:
                        description: A file below the host's --plugin-dir.
                        nullable: true
                        properties:
                          path:
                            description: The path, relative to --plugin-dir.
                            minLength: 1
                            type: string
                        required:
                        - path
                        type: object
                      files:
                        description: Files, such as a published Helm chart, that the host packs with the module, as `oarlock pack` would.
                        nullable: true
                        properties:
                          inline:
                            additionalProperties:
                              maxLength: 16384
                              type: string
                            description: |-
                              The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
                              a file of the same path.
                            maxProperties: 16
                            type: object
                          oci:
                            description: A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
                            nullable: true
                            properties:
                              image:
                                description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                                maxLength: 1024
                                minLength: 1
                                type: string
                              pollInterval:
                                description: |-
                                  How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                                  unset, the host resolves the tag once for each change of the spec.
                                nullable: true
                                pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                                type: string
                              publicKeys:
                                description: Require a cosign signature by one of these PEM public keys.
                                items:
                                  type: string
                                type: array
                              pullSecretRef:
                                description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                                nullable: true
                                properties:
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - name
                                type: object
                              semver:
                                description: |-
                                  Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                                  host moves to a lower version only when `image` or `semver` changes.
                                maxLength: 512
                                minLength: 1
                                nullable: true
                                type: string
                            required:
                            - image
                            type: object
                        type: object
                      namespace:
                        description: "Internal: the team's namespace, if the ConfigMap and the pull secrets are there and not in the host's."
                        nullable: true
                        type: string
                      oci:
                        description: An artifact in an OCI registry.
                        nullable: true
                        properties:
                          image:
                            description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          pollInterval:
                            description: |-
                              How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                              unset, the host resolves the tag once for each change of the spec.
                            nullable: true
                            pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                            type: string
                          publicKeys:
                            description: Require a cosign signature by one of these PEM public keys.
                            items:
                              type: string
                            type: array
                          pullSecretRef:
                            description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                            nullable: true
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          semver:
                            description: |-
                              Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                              host moves to a lower version only when `image` or `semver` changes.
                            maxLength: 512
                            minLength: 1
                            nullable: true
                            type: string
                        required:
                        - image
                        type: object
                      sha256:
                        description: |-
                          If set, the host refuses a module that does not have this SHA-256 after unzipping, and after packing it with
                          `files`.
                        nullable: true
                        pattern: ^[0-9a-f]{64}$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of oci, configMap and file
                      rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                  resolvedFor:
                    description: The generation of the spec for which the references were resolved.
                    format: int64
                    nullable: true
                    type: integer
                  revision:
                    description: Identifies the module together with its config.
                    type: string
                  sha256:
                    description: The module's digest.
                    type: string
                  tag:
                    description: The tag that the module's `semver` chose.
                    nullable: true
                    type: string
                  version:
                    description: The version that the plugin gives itself.
                    type: string
                required:
                - plugin
                - revision
                - sha256
                type: object
              delegated:
                description: "For a delegated controller: its WasmRollout as the host has last read it."
                nullable: true
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Those of its annotations that the host acts on.
                    type: object
                  changes:
                    default: 0
                    description: How often the spec has changed.
                    format: int64
                    type: integer
                  fault:
                    description: Why the spec is not recorded.
                    type: string
                  generation:
                    default: 0
                    description: The WasmRollout's generation.
                    format: int64
                    type: integer
                  namespace:
                    default: ""
                    description: The WasmRollout's namespace.
                    type: string
                  spec:
                    default: {}
                    description: The WasmRollout's spec.
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                  start:
                    default: ""
                    description: "Internal: a digest of the WasmController's own spec.plugin at that time."
                    type: string
                  uid:
                    default: ""
                    description: The WasmRollout's UID.
                    type: string
                type: object
              externals:
                description: The number of externals that the parents own.
                format: int64
                nullable: true
                type: integer
              format:
                description: The version of the format that this status is stored in. The host migrates a status of an earlier format.
                format: int64
                type: integer
              history:
                description: The latest rollouts, oldest first.
                items:
                  properties:
                    config:
                      description: The revision's config. A history entry omits a config that another field of the status already has.
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                    ended:
                      description: When the rollout ended.
                      nullable: true
                      type: string
                    filesManifest:
                      description: The digest of the OCI manifest to which the files' reference resolved.
                      nullable: true
                      type: string
                    filesTag:
                      description: The tag that the files' `semver` chose.
                      nullable: true
                      type: string
                    manifest:
                      description: The digest of the OCI manifest to which the image reference resolved.
                      nullable: true
                      type: string
                    outcome:
                      description: How the rollout ended.
                      enum:
                      - Underway
                      - Complete
                      - RolledBack
                      - Abandoned
                      type: string
                    pinnedParents:
                      description: The number of parents that are pinned to this revision, by its id or by its version.
                      format: int64
                      type: integer
                    plugin:
                      description: Where to get the module again.
                      properties:
                        configMap:
                          description: A key of a ConfigMap in the host's namespace. The module may be gzipped.
                          nullable: true
                          properties:
                            key:
                              default: plugin.wasm
                              description: The key in the ConfigMap's binaryData.
                              type: string
                            name:
                              description: The ConfigMap's name.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                          required:
                          - name
                          type: object
                        file:
                          description: A file below the host's --plugin-dir.
                          nullable: true
                          properties:
                            path:
                              description: The path, relative to --plugin-dir.
                              minLength: 1
                              type: string
                          required:
                          - path
                          type: object
                        files:
                          description: Files, such as a published Helm chart, that the host packs with the module, as `oarlock pack` would.
                          nullable: true
                          properties:
                            inline:
                              additionalProperties:
                                maxLength: 16384
                                type: string
                              description: |-
                                The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
                                a file of the same path.
                              maxProperties: 16
                              type: object
                            oci:
                              description: A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
                              nullable: true
                              properties:
                                image:
                                  description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                                  maxLength: 1024
                                  minLength: 1
                                  type: string
                                pollInterval:
                                  description: |-
                                    How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                                    unset, the host resolves the tag once for each change of the spec.
                                  nullable: true
                                  pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                                  type: string
                                publicKeys:
                                  description: Require a cosign signature by one of these PEM public keys.
                                  items:
                                    type: string
                                  type: array
                                pullSecretRef:
                                  description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                                  nullable: true
                                  properties:
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - name
                                  type: object
                                semver:
                                  description: |-
                                    Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                                    host moves to a lower version only when `image` or `semver` changes.
                                  maxLength: 512
                                  minLength: 1
                                  nullable: true
                                  type: string
                              required:
                              - image
                              type: object
                          type: object
                        namespace:
                          description: "Internal: the team's namespace, if the ConfigMap and the pull secrets are there and not in the host's."
                          nullable: true
                          type: string
                        oci:
                          description: An artifact in an OCI registry.
                          nullable: true
                          properties:
                            image:
                              description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                              maxLength: 1024
                              minLength: 1
                              type: string
                            pollInterval:
                              description: |-
                                How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                                unset, the host resolves the tag once for each change of the spec.
                              nullable: true
                              pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                              type: string
                            publicKeys:
                              description: Require a cosign signature by one of these PEM public keys.
                              items:
                                type: string
                              type: array
                            pullSecretRef:
                              description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                              nullable: true
                              properties:
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                            semver:
                              description: |-
                                Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                                host moves to a lower version only when `image` or `semver` changes.
                              maxLength: 512
                              minLength: 1
                              nullable: true
                              type: string
                          required:
                          - image
                          type: object
                        sha256:
                          description: |-
                            If set, the host refuses a module that does not have this SHA-256 after unzipping, and after packing it with
                            `files`.
                          nullable: true
                          pattern: ^[0-9a-f]{64}$
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of oci, configMap and file
                        rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                    requestedBy:
                      description: |-
                        The field manager that put this revision in the spec. Absent if only the module's file, ConfigMap or tag
                        changed.
                      nullable: true
                      type: string
                    resolvedFor:
                      description: The generation of the spec for which the references were resolved.
                      format: int64
                      nullable: true
                      type: integer
                    revision:
                      description: Identifies the module together with its config.
                      type: string
                    sha256:
                      description: The module's digest.
                      type: string
                    started:
                      description: When the host first saw the revision.
                      nullable: true
                      type: string
                    tag:
                      description: The tag that the module's `semver` chose.
                      nullable: true
                      type: string
                    version:
                      description: The version that the plugin gives itself.
                      type: string
                  required:
                  - outcome
                  - plugin
                  - revision
                  - sha256
                  type: object
                maxItems: 100
                type: array
              holds:
                description: The record of held rollouts, including the value that approves the present hold.
                properties:
                  approval:
                    description: "While a rollout is held: the value of the annotation oarlock.dev/approve that releases the hold."
                    nullable: true
                    type: string
                  count:
                    default: 0
                    description: How many holds there have been.
                    format: int64
                    type: integer
                  revisions:
                    description: The revisions that have been held, up to 64.
                    items:
                      type: string
                    type: array
                  subject:
                    description: "While a rollout is held: a digest of what is held, and why."
                    nullable: true
                    type: string
                type: object
              leftBehind:
                description: The externals and patches whose parent no longer exists. The host leaves them as they are.
                nullable: true
                properties:
                  count:
                    description: How many there are.
                    format: int64
                    type: integer
                  samples:
                    description: Up to 5 of them, each with its parent and the name of its record.
                    items:
                      type: string
                    type: array
                required:
                - count
                - samples
                type: object
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                nullable: true
                type: integer
              parentNamespaces:
                description: The namespaces in which parents may have this controller's finalizer. "*" is every namespace.
                items:
                  type: string
                type: array
              parents:
                description: The numbers of parents by state.
                nullable: true
                properties:
                  ready:
                    description: The number of parents that are ready.
                    format: int64
                    type: integer
                  stalled:
                    description: The number of parents that are stalled.
                    format: int64
                    type: integer
                  total:
                    description: The number of parents that this controller reconciles.
                    format: int64
                    type: integer
                required:
                - ready
                - stalled
                - total
                type: object
              patches:
                description: The number of patches that the parents have set.
                format: int64
                nullable: true
                type: integer
              previous:
                description: The revision that was current before the current one.
                nullable: true
                properties:
                  config:
                    description: The revision's config. A history entry omits a config that another field of the status already has.
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                  filesManifest:
                    description: The digest of the OCI manifest to which the files' reference resolved.
                    nullable: true
                    type: string
                  filesTag:
                    description: The tag that the files' `semver` chose.
                    nullable: true
                    type: string
                  manifest:
                    description: The digest of the OCI manifest to which the image reference resolved.
                    nullable: true
                    type: string
                  plugin:
                    description: Where to get the module again.
                    properties:
                      configMap:
                        description: A key of a ConfigMap in the host's namespace. The module may be gzipped.
                        nullable: true
                        properties:
                          key:
                            default: plugin.wasm
                            description: The key in the ConfigMap's binaryData.
                            type: string
                          name:
                            description: The ConfigMap's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      file:
                        description: A file below the host's --plugin-dir.
                        nullable: true
                        properties:
                          path:
                            description: The path, relative to --plugin-dir.
                            minLength: 1
                            type: string
                        required:
                        - path
                        type: object
                      files:
                        description: Files, such as a published Helm chart, that the host packs with the module, as `oarlock pack` would.
                        nullable: true
                        properties:
                          inline:
                            additionalProperties:
                              maxLength: 16384
                              type: string
                            description: |-
                              The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
                              a file of the same path.
                            maxProperties: 16
                            type: object
                          oci:
                            description: A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
                            nullable: true
                            properties:
                              image:
                                description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                                maxLength: 1024
                                minLength: 1
                                type: string
                              pollInterval:
                                description: |-
                                  How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                                  unset, the host resolves the tag once for each change of the spec.
                                nullable: true
                                pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                                type: string
                              publicKeys:
                                description: Require a cosign signature by one of these PEM public keys.
                                items:
                                  type: string
                                type: array
                              pullSecretRef:
                                description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                                nullable: true
                                properties:
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - name
                                type: object
                              semver:
                                description: |-
                                  Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                                  host moves to a lower version only when `image` or `semver` changes.
                                maxLength: 512
                                minLength: 1
                                nullable: true
                                type: string
                            required:
                            - image
                            type: object
                        type: object
                      namespace:
                        description: "Internal: the team's namespace, if the ConfigMap and the pull secrets are there and not in the host's."
                        nullable: true
                        type: string
                      oci:
                        description: An artifact in an OCI registry.
                        nullable: true
                        properties:
                          image:
                            description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          pollInterval:
                            description: |-
                              How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                              unset, the host resolves the tag once for each change of the spec.
                            nullable: true
                            pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                            type: string
                          publicKeys:
                            description: Require a cosign signature by one of these PEM public keys.
                            items:
                              type: string
                            type: array
                          pullSecretRef:
                            description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                            nullable: true
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          semver:
                            description: |-
                              Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                              host moves to a lower version only when `image` or `semver` changes.
                            maxLength: 512
                            minLength: 1
                            nullable: true
                            type: string
                        required:
                        - image
                        type: object
                      sha256:
                        description: |-
                          If set, the host refuses a module that does not have this SHA-256 after unzipping, and after packing it with
                          `files`.
                        nullable: true
                        pattern: ^[0-9a-f]{64}$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of oci, configMap and file
                      rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                  resolvedFor:
                    description: The generation of the spec for which the references were resolved.
                    format: int64
                    nullable: true
                    type: integer
                  revision:
                    description: Identifies the module together with its config.
                    type: string
                  sha256:
                    description: The module's digest.
                    type: string
                  tag:
                    description: The tag that the module's `semver` chose.
                    nullable: true
                    type: string
                  version:
                    description: The version that the plugin gives itself.
                    type: string
                required:
                - plugin
                - revision
                - sha256
                type: object
              rollout:
                description: The latest rollout.
                nullable: true
                properties:
                  approved:
                    description: Whether a person has approved what the rehearsal found.
                    type: boolean
                  awaitsApproval:
                    description: Whether the step has passed and the next step is waiting for approval.
                    type: boolean
                  awaitsDryRuns:
                    description: Whether an outage has kept the dry runs from being made. The host goes on trying while the rollout is held.
                    type: boolean
                  canaries:
                    description: "Internal: hashes of the parents that were chosen as canaries."
                    type: string
                  create:
                    default: 0
                    description: The number of children that the candidate would create.
                    format: int64
                    type: integer
                  delete:
                    default: 0
                    description: The number of children that the candidate would delete or recreate.
                    format: int64
                    type: integer
                  deletes:
                    description: "Internal: hashes of the objects that the candidate would delete or recreate, or \"*\" for any object."
                    type: string
                  editedParents:
                    description: The number of parents whose own labels, annotations, finalizers or status the candidate would change.
                    format: int64
                    type: integer
                  eligible:
                    description: "Internal: hashes of the parents from which the host chooses the canary."
                    type: string
                  emptySteps:
                    description: How many steps selected no parent when the revision was rehearsed.
                    format: int64
                    type: integer
                  exempt:
                    description: "Internal: hashes of the parents that cannot fail a step, such as those that were already not ready."
                    type: string
                  failed:
                    default: 0
                    description: The number of parents that work today and would fail on the candidate.
                    format: int64
                    type: integer
                  message:
                    description: Why the rollout is held or was rolled back, or what its step is waiting for.
                    type: string
                  parents:
                    default: 0
                    description: The number of parents that were rehearsed.
                    format: int64
                    type: integer
                  percent:
                    default: 0
                    description: The percentage of all parents that have been moved to the candidate.
                    format: int64
                    type: integer
                  phase:
                    default: Rehearsing
                    description: The phase of the rollout.
                    enum:
                    - Rehearsing
                    - Held
                    - Progressing
                    - Complete
                    - RolledBack
                    type: string
                  readySince:
                    description: "During a soak: the time since which all of the step's parents have been ready."
                    nullable: true
                    type: string
                  rehearsedFor:
                    description: The generation of the spec that was rehearsed.
                    format: int64
                    nullable: true
                    type: integer
                  representatives:
                    description: "Internal: hashes of parents that between them have every kind of change. The first default step moves those."
                    type: string
                  restart:
                    description: The number of workloads whose Pods the candidate would restart.
                    format: int64
                    type: integer
                  samples:
                    description: Examples of the failures and deletions that the rehearsal found, and of the changes that it could not try.
                    items:
                      type: string
                    type: array
                  selected:
                    description: |-
                      The steps with a selector or a canary that have begun. The parents that those steps selected are on the
                      candidate too.
                    items:
                      properties:
                        approval:
                          description: With Manual, the host holds the rollout before this step, until it is approved.
                          enum:
                          - Auto
                          - Manual
                          type: string
                        canary:
                          description: Move only one parent. The host picks a ready parent that the revision changes.
                          type: boolean
                        namespaceSelector:
                          description: Only parents in namespaces with these labels.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    description: The label's key.
                                    type: string
                                  operator:
                                    description: How the label must relate to the values.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values for the operators In and NotIn.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must have these values.
                              type: object
                          type: object
                        percent:
                          description: Only this share of the parents, chosen by a hash of their UIDs.
                          format: int64
                          maximum: 100.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        selector:
                          description: Only parents with these labels.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    description: The label's key.
                                    type: string
                                  operator:
                                    description: How the label must relate to the values.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values for the operators In and NotIn.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must have these values.
                              type: object
                          type: object
                        soak:
                          description: How long the moved parents must stay ready before the step passes. The soak replaces minReady for this step.
                          nullable: true
                          pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                          type: string
                      type: object
                    type: array
                  spentApproval:
                    description: The last approval that was used, in a status of format 1 or 2. The host moves it to status.holds.
                    nullable: true
                    type: string
                  step:
                    description: The step that is under way.
                    nullable: true
                    properties:
                      approval:
                        description: With Manual, the host holds the rollout before this step, until it is approved.
                        enum:
                        - Auto
                        - Manual
                        type: string
                      canary:
                        description: Move only one parent. The host picks a ready parent that the revision changes.
                        type: boolean
                      namespaceSelector:
                        description: Only parents in namespaces with these labels.
                        properties:
                          matchExpressions:
                            description: Requirements that must all hold.
                            items:
                              properties:
                                key:
                                  description: The label's key.
                                  type: string
                                operator:
                                  description: How the label must relate to the values.
                                  enum:
                                  - In
                                  - NotIn
                                  - Exists
                                  - DoesNotExist
                                  type: string
                                values:
                                  description: The values for the operators In and NotIn.
                                  items:
                                    type: string
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                            type: array
                          matchLabels:
                            additionalProperties:
                              type: string
                            description: Labels that must have these values.
                            type: object
                        type: object
                      percent:
                        description: Only this share of the parents, chosen by a hash of their UIDs.
                        format: int64
                        maximum: 100.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      selector:
                        description: Only parents with these labels.
                        properties:
                          matchExpressions:
                            description: Requirements that must all hold.
                            items:
                              properties:
                                key:
                                  description: The label's key.
                                  type: string
                                operator:
                                  description: How the label must relate to the values.
                                  enum:
                                  - In
                                  - NotIn
                                  - Exists
                                  - DoesNotExist
                                  type: string
                                values:
                                  description: The values for the operators In and NotIn.
                                  items:
                                    type: string
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                            type: array
                          matchLabels:
                            additionalProperties:
                              type: string
                            description: Labels that must have these values.
                            type: object
                        type: object
                      soak:
                        description: How long the moved parents must stay ready before the step passes. The soak replaces minReady for this step.
                        nullable: true
                        pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                        type: string
                    type: object
                  stepStarted:
                    description: When the step began.
                    nullable: true
                    type: string
                  untried:
                    description: The number of changes that could not be tried in a dry run. The API server may yet refuse those.
                    format: int64
                    type: integer
                  update:
                    default: 0
                    description: The number of children that the candidate would update in place.
                    format: int64
                    type: integer
                type: object
              unready:
                description: |-
                  For a decorator, which does not write its parents' status, and for a delegated controller: the parents that are not ready, in up to 10
                  groups by reason.
                items:
                  properties:
                    count:
                      default: 0
                      description: The number of parents that have this reason.
                      format: int64
                      type: integer
                    parents:
                      default: []
                      description: Up to 5 of the parents in this group.
                      items:
                        properties:
                          message:
                            default: ""
                            description: A human-readable explanation.
                            type: string
                          name:
                            default: ""
                            description: The parent's name.
                            type: string
                          namespace:
                            description: The parent's namespace. Absent if the parent is cluster-scoped.
                            type: string
                          since:
                            description: The time since which the parent has not been ready. Only the output of `oarlock status` has this field.
                            nullable: true
                            type: string
                        type: object
                      type: array
                    reason:
                      default: ""
                      description: Why the parents in this group are not ready.
                      type: string
                    stalled:
                      default: false
                      description: Whether the parents in this group are stalled.
                      type: boolean
                  type: object
                type: array
            type: object
        required:
        - spec
        title: WasmController
        type: object
        x-kubernetes-validations:
        - message: the name must be at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: wasmpolicies.oarlock.dev
spec:
  group: oarlock.dev
  names:
    categories:
    - oarlock
    kind: WasmPolicy
    plural: wasmpolicies
    singular: wasmpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .spec.appliesTo
      name: Applies-To
      type: string
    - jsonPath: .status.current.version
      name: Version
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.audit.violations
      name: Violations
      priority: 1
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Runs a WebAssembly plugin as a policy on other plugins' children, on API requests, or on the objects that exist.
        properties:
          spec:
            description: The plugin, the objects that it evaluates, and how its verdicts are enforced.
            properties:
              appliesTo:
                default:
                - Children
                description: |-
                  Where the policy runs. Children: on the children of every controller, before they are written. Admission: on
                  API requests. Audit: on existing objects, where it only reports.
                items:
                  enum:
                  - Children
                  - Admission
                  - Audit
                  type: string
                maxItems: 3
                minItems: 1
                type: array
              auditPeriod:
                description: The time from the end of one audit to the start of the next. The default is 10m, and the minimum is 1s.
                nullable: true
                pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                type: string
              config:
                description: |-
                  The plugin's own settings, validated against its configSchema. At most 256 KiB as JSON. A change starts a
                  rollout.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              exceptions:
                description: |-
                  Rules that are waived for some objects, and for the Pods that those objects own. A new exception takes effect at
                  once, and the removal of one is rehearsed.
                items:
                  properties:
                    expires:
                      description: The time from which the exception no longer applies, such as 2027-06-01T00:00:00Z.
                      format: date-time
                      nullable: true
                      type: string
                    kinds:
                      description: Only objects of these kinds, such as DaemonSet.
                      items:
                        type: string
                      maxItems: 256
                      minItems: 1
                      type: array
                    names:
                      description: Only objects with these names.
                      items:
                        type: string
                      maxItems: 256
                      minItems: 1
                      type: array
                    namespaces:
                      description: The namespaces of the objects. "*" is every namespace, and also covers cluster-scoped objects.
                      items:
                        type: string
                      maxItems: 256
                      minItems: 1
                      type: array
                    reason:
                      description: Why the exception is made. Logs and reports repeat it.
                      maxLength: 512
                      minLength: 1
                      type: string
                    rules:
                      description: The names of the rules to waive, as `oarlock inspect` lists them. "*" is every rule.
                      items:
                        type: string
                      maxItems: 256
                      minItems: 1
                      type: array
                    selector:
                      description: |-
                        Only objects with these labels. A Pod template is selected by its own labels. To put the labels on an object in
                        these namespaces, a user then needs the verb exempt on the WasmPolicy.
                      properties:
                        matchExpressions:
                          description: Requirements that must all hold.
                          items:
                            properties:
                              key:
                                description: The label's key.
                                type: string
                              operator:
                                description: How the label must relate to the values.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for the operators In and NotIn.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have these values.
                          type: object
                      type: object
                  required:
                  - namespaces
                  - reason
                  - rules
                  type: object
                maxItems: 256
                type: array
              failurePolicy:
                default: Fail
                description: What happens when the plugin fails or is not loaded. Fail denies the object, and Ignore allows it.
                enum:
                - Fail
                - Ignore
                type: string
              limits:
                default:
                  children: 2000
                  memory: 128Mi
                  output: 16Mi
                  timeout: 2s
                description: The resource limits of one call of the plugin.
                properties:
                  children:
                    default: 2000
                    description: The number of children, externals and patches in one response.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  memory:
                    default: 128Mi
                    description: The total size of the plugin's WebAssembly memories and tables.
                    pattern: ^[1-9][0-9]{0,9}(Ki|Mi|Gi|k|M|G)?$
                    type: string
                  output:
                    default: 16Mi
                    description: The total size of everything that one call returns.
                    pattern: ^[1-9][0-9]{0,9}(Ki|Mi|Gi|k|M|G)?$
                    type: string
                  timeout:
                    default: 2s
                    description: The CPU time of one call. Wall-clock time does not count, so other load on the host cannot cause a timeout.
                    pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                    type: string
                type: object
              match:
                description: The objects that the plugin evaluates, in the form that an admission webhook uses.
                properties:
                  matchConditions:
                    description: |-
                      Only API requests for which all of these CEL conditions are true. Children, audits and `oarlock check`
                      ignore the conditions.
                    items:
                      properties:
                        expression:
                          description: A CEL expression over object, oldObject, request and authorizer, as in an admission webhook.
                          type: string
                        name:
                          description: The condition's name, for error messages.
                          type: string
                      required:
                      - expression
                      - name
                      type: object
                    maxItems: 61
                    type: array
                  namespaceSelector:
                    description: Only objects in namespaces with these labels.
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          properties:
                            key:
                              description: The label's key.
                              type: string
                            operator:
                              description: How the label must relate to the values.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values for the operators In and NotIn.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must have these values.
                        type: object
                    type: object
                  objectSelector:
                    description: Only objects whose new or old version has these labels.
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          properties:
                            key:
                              description: The label's key.
                              type: string
                            operator:
                              description: How the label must relate to the values.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values for the operators In and NotIn.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must have these values.
                        type: object
                    type: object
                  podTemplates:
                    description: |-
                      If true, a policy on Pods also evaluates the Pod that each Deployment, StatefulSet, DaemonSet, ReplicaSet,
                      ReplicationController, Job and CronJob would make.
                    type: boolean
                  rules:
                    description: The policy evaluates an object that matches any of these rules.
                    items:
                      properties:
                        advisory:
                          description: |-
                            If true, the plugin evaluates these objects in a separate call that can only warn. The rule denies nothing,
                            even if the plugin fails or no host is running.
                          type: boolean
                        apiGroups:
                          description: The API groups to match. "" is the core group, and "*" is every group.
                          items:
                            type: string
                          minItems: 1
                          type: array
                        apiVersions:
                          default:
                          - "*"
                          description: The API versions to match. "*" is every version.
                          items:
                            type: string
                          minItems: 1
                          type: array
                        operations:
                          default:
                          - CREATE
                          - UPDATE
                          description: "The operations to match: CREATE, UPDATE, DELETE, CONNECT or \"*\"."
                          items:
                            pattern: ^(CREATE|UPDATE|DELETE|CONNECT|\*)$
                            type: string
                          minItems: 1
                          type: array
                        resources:
                          description: The resources to match, such as pods or pods/ephemeralcontainers. "*" is every resource.
                          items:
                            type: string
                          minItems: 1
                          type: array
                      required:
                      - apiGroups
                      - resources
                      type: object
                    maxItems: 128
                    minItems: 1
                    type: array
                required:
                - rules
                type: object
              mode:
                default: Enforce
                description: With Warn, the policy reports violations, but does not deny or change anything.
                enum:
                - Enforce
                - Warn
                type: string
              mutating:
                default: false
                description: Whether the plugin may mutate the object.
                type: boolean
              plugin:
                description: Where the module comes from.
                properties:
                  configMap:
                    description: A key of a ConfigMap in the host's namespace. The module may be gzipped.
                    nullable: true
                    properties:
                      key:
                        default: plugin.wasm
                        description: The key in the ConfigMap's binaryData.
                        type: string
                      name:
                        description: The ConfigMap's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  file:
                    description: A file below the host's --plugin-dir.
                    nullable: true
                    properties:
                      path:
                        description: The path, relative to --plugin-dir.
                        minLength: 1
                        type: string
                    required:
                    - path
                    type: object
                  files:
                    description: Files, such as a published Helm chart, that the host packs with the module, as `oarlock pack` would.
                    nullable: true
                    properties:
                      inline:
                        additionalProperties:
                          maxLength: 16384
                          type: string
                        description: |-
                          The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
                          a file of the same path.
                        maxProperties: 16
                        type: object
                      oci:
                        description: A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
                        nullable: true
                        properties:
                          image:
                            description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          pollInterval:
                            description: |-
                              How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                              unset, the host resolves the tag once for each change of the spec.
                            nullable: true
                            pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                            type: string
                          publicKeys:
                            description: Require a cosign signature by one of these PEM public keys.
                            items:
                              type: string
                            type: array
                          pullSecretRef:
                            description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                            nullable: true
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          semver:
                            description: |-
                              Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                              host moves to a lower version only when `image` or `semver` changes.
                            maxLength: 512
                            minLength: 1
                            nullable: true
                            type: string
                        required:
                        - image
                        type: object
                    type: object
                  namespace:
                    description: "Internal: the team's namespace, if the ConfigMap and the pull secrets are there and not in the host's."
                    nullable: true
                    type: string
                  oci:
                    description: An artifact in an OCI registry.
                    nullable: true
                    properties:
                      image:
                        description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                        maxLength: 1024
                        minLength: 1
                        type: string
                      pollInterval:
                        description: |-
                          How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                          unset, the host resolves the tag once for each change of the spec.
                        nullable: true
                        pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                        type: string
                      publicKeys:
                        description: Require a cosign signature by one of these PEM public keys.
                        items:
                          type: string
                        type: array
                      pullSecretRef:
                        description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                        nullable: true
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      semver:
                        description: |-
                          Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                          host moves to a lower version only when `image` or `semver` changes.
                        maxLength: 512
                        minLength: 1
                        nullable: true
                        type: string
                    required:
                    - image
                    type: object
                  sha256:
                    description: |-
                      If set, the host refuses a module that does not have this SHA-256 after unzipping, and after packing it with
                      `files`.
                    nullable: true
                    pattern: ^[0-9a-f]{64}$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of oci, configMap and file
                  rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
              reads:
                description: The other objects that the plugin may read.
                items:
                  properties:
                    apiVersion:
                      description: The group and version that the plugin reads.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    kind:
                      description: The kind that the plugin reads.
                      maxLength: 63
                      pattern: ^[A-Za-z][-A-Za-z0-9]*$
                      type: string
                    names:
                      description: Globs for the names that the objects may have. The default is every name.
                      items:
                        type: string
                      type: array
                    namespaces:
                      description: |-
                        Globs for the namespaces that the plugin may read. The default is ".", the namespace of the parent or of the
                        object that a policy evaluates.
                      items:
                        type: string
                      type: array
                    selector:
                      description: Only objects with these labels.
                      properties:
                        matchExpressions:
                          description: Requirements that must all hold.
                          items:
                            properties:
                              key:
                                description: The label's key.
                                type: string
                              operator:
                                description: How the label must relate to the values.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for the operators In and NotIn.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have these values.
                          type: object
                      type: object
                  required:
                  - apiVersion
                  - kind
                  type: object
                maxItems: 128
                type: array
              rollout:
                description: |-
                  How a change takes effect. By default it is rehearsed, and held if it would deny anything that
                  passes today.
                nullable: true
                properties:
                  approval:
                    default: Auto
                    description: With Manual, the host holds every change until it is approved.
                    enum:
                    - Auto
                    - Manual
                    type: string
                  maxDenied:
                    default: 0
                    description: |-
                      Hold a change if the parents that it would newly stall and the objects that it would newly deny exceed this
                      number in total.
                    format: int64
                    minimum: 0.0
                    type: integer
                  rehearse:
                    description: |-
                      Whether the host rehearses each change. If false, a change takes effect as soon as its revision has loaded.
                      The default is true.
                    nullable: true
                    type: boolean
                type: object
              serviceAccountName:
                description: |-
                  The service account, in the host's namespace, that the host impersonates for this policy's reads, audits and
                  rehearsals. The default is policy-NAME.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
            required:
            - match
            - plugin
            type: object
          status:
            description: The state that the host reports.
            nullable: true
            properties:
              audit:
                description: The latest audit.
                nullable: true
                properties:
                  ended:
                    default: ""
                    description: When the audit ended.
                    type: string
                  failures:
                    default: 0
                    description: The number of objects on which the plugin failed.
                    format: int64
                    type: integer
                  message:
                    description: What could not be listed or reported.
                    type: string
                  objects:
                    default: 0
                    description: The number of objects that were evaluated.
                    format: int64
                    type: integer
                  observedGeneration:
                    description: The generation of the spec that the audit used.
                    format: int64
                    nullable: true
                    type: integer
                  revision:
                    default: ""
                    description: The revision that the audit used.
                    type: string
                  rules:
                    description: The number of objects by rule and by action.
                    items:
                      properties:
                        action:
                          description: deny, warn, log, or skip if an exception waives the rule.
                          type: string
                        objects:
                          description: The number of objects that break the rule.
                          format: int64
                          type: integer
                        rule:
                          description: The rule's name.
                          type: string
                      required:
                      - action
                      - objects
                      - rule
                      type: object
                    type: array
                  samples:
                    description: Up to 20 examples of violations, warnings and failures. Violations come first.
                    items:
                      type: string
                    type: array
                  skipped:
                    description: The number of objects for which an exception waives a rule that they break.
                    format: int64
                    type: integer
                  violations:
                    default: 0
                    description: The number of objects that break a rule, whatever its action.
                    format: int64
                    type: integer
                  warnings:
                    default: 0
                    description: The number of objects that the policy only warns about, or would mutate.
                    format: int64
                    type: integer
                type: object
              candidate:
                description: The revision that is being rehearsed, or is held.
                nullable: true
                properties:
                  config:
                    description: The revision's config. A history entry omits a config that another field of the status already has.
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                  filesManifest:
                    description: The digest of the OCI manifest to which the files' reference resolved.
                    nullable: true
                    type: string
                  filesTag:
                    description: The tag that the files' `semver` chose.
                    nullable: true
                    type: string
                  manifest:
                    description: The digest of the OCI manifest to which the image reference resolved.
                    nullable: true
                    type: string
                  plugin:
                    description: Where to get the module again.
                    properties:
                      configMap:
                        description: A key of a ConfigMap in the host's namespace. The module may be gzipped.
                        nullable: true
                        properties:
                          key:
                            default: plugin.wasm
                            description: The key in the ConfigMap's binaryData.
                            type: string
                          name:
                            description: The ConfigMap's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      file:
                        description: A file below the host's --plugin-dir.
                        nullable: true
                        properties:
                          path:
                            description: The path, relative to --plugin-dir.
                            minLength: 1
                            type: string
                        required:
                        - path
                        type: object
                      files:
                        description: Files, such as a published Helm chart, that the host packs with the module, as `oarlock pack` would.
                        nullable: true
                        properties:
                          inline:
                            additionalProperties:
                              maxLength: 16384
                              type: string
                            description: |-
                              The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
                              a file of the same path.
                            maxProperties: 16
                            type: object
                          oci:
                            description: A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
                            nullable: true
                            properties:
                              image:
                                description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                                maxLength: 1024
                                minLength: 1
                                type: string
                              pollInterval:
                                description: |-
                                  How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                                  unset, the host resolves the tag once for each change of the spec.
                                nullable: true
                                pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                                type: string
                              publicKeys:
                                description: Require a cosign signature by one of these PEM public keys.
                                items:
                                  type: string
                                type: array
                              pullSecretRef:
                                description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                                nullable: true
                                properties:
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - name
                                type: object
                              semver:
                                description: |-
                                  Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                                  host moves to a lower version only when `image` or `semver` changes.
                                maxLength: 512
                                minLength: 1
                                nullable: true
                                type: string
                            required:
                            - image
                            type: object
                        type: object
                      namespace:
                        description: "Internal: the team's namespace, if the ConfigMap and the pull secrets are there and not in the host's."
                        nullable: true
                        type: string
                      oci:
                        description: An artifact in an OCI registry.
                        nullable: true
                        properties:
                          image:
                            description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          pollInterval:
                            description: |-
                              How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                              unset, the host resolves the tag once for each change of the spec.
                            nullable: true
                            pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                            type: string
                          publicKeys:
                            description: Require a cosign signature by one of these PEM public keys.
                            items:
                              type: string
                            type: array
                          pullSecretRef:
                            description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                            nullable: true
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          semver:
                            description: |-
                              Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                              host moves to a lower version only when `image` or `semver` changes.
                            maxLength: 512
                            minLength: 1
                            nullable: true
                            type: string
                        required:
                        - image
                        type: object
                      sha256:
                        description: |-
                          If set, the host refuses a module that does not have this SHA-256 after unzipping, and after packing it with
                          `files`.
                        nullable: true
                        pattern: ^[0-9a-f]{64}$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of oci, configMap and file
                      rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                  resolvedFor:
                    description: The generation of the spec for which the references were resolved.
                    format: int64
                    nullable: true
                    type: integer
                  revision:
                    description: Identifies the module together with its config.
                    type: string
                  sha256:
                    description: The module's digest.
                    type: string
                  tag:
                    description: The tag that the module's `semver` chose.
                    nullable: true
                    type: string
                  version:
                    description: The version that the plugin gives itself.
                    type: string
                required:
                - plugin
                - revision
                - sha256
                type: object
              conditions:
                description: |-
                  Ready is true when the revision that the spec names is in use. Stalled parents do not affect Ready. Reconciling
                  and Stalled are present only while they are true.
                items:
                  properties:
                    lastTransitionTime:
                      default: ""
                      description: When the status last changed.
                      type: string
                    message:
                      default: ""
                      description: A human-readable explanation.
                      type: string
                    observedGeneration:
                      description: The generation that the condition is about.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      description: The cause, as one CamelCase word.
                      type: string
                    status:
                      default: ""
                      description: True, False or Unknown.
                      type: string
                    type:
                      default: ""
                      description: What the condition is about.
                      type: string
                  type: object
                type: array
              current:
                description: "The current revision: the last one whose rollout completed."
                nullable: true
                properties:
                  config:
                    description: The revision's config. A history entry omits a config that another field of the status already has.
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                  filesManifest:
                    description: The digest of the OCI manifest to which the files' reference resolved.
                    nullable: true
                    type: string
                  filesTag:
                    description: The tag that the files' `semver` chose.
                    nullable: true
                    type: string
                  manifest:
                    description: The digest of the OCI manifest to which the image reference resolved.
                    nullable: true
                    type: string
                  plugin:
                    description: Where to get the module again.
                    properties:
                      configMap:
                        description: A key of a ConfigMap in the host's namespace. The module may be gzipped.
                        nullable: true
                        properties:
                          key:
                            default: plugin.wasm
                            description: The key in the ConfigMap's binaryData.
                            type: string
                          name:
                            description: The ConfigMap's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      file:
                        description: A file below the host's --plugin-dir.
                        nullable: true
                        properties:
                          path:
                            description: The path, relative to --plugin-dir.
                            minLength: 1
                            type: string
                        required:
                        - path
                        type: object
                      files:
                        description: Files, such as a published Helm chart, that the host packs with the module, as `oarlock pack` would.
                        nullable: true
                        properties:
                          inline:
                            additionalProperties:
                              maxLength: 16384
                              type: string
                            description: |-
                              The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
                              a file of the same path.
                            maxProperties: 16
                            type: object
                          oci:
                            description: A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
                            nullable: true
                            properties:
                              image:
                                description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                                maxLength: 1024
                                minLength: 1
                                type: string
                              pollInterval:
                                description: |-
                                  How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                                  unset, the host resolves the tag once for each change of the spec.
                                nullable: true
                                pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                                type: string
                              publicKeys:
                                description: Require a cosign signature by one of these PEM public keys.
                                items:
                                  type: string
                                type: array
                              pullSecretRef:
                                description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                                nullable: true
                                properties:
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - name
                                type: object
                              semver:
                                description: |-
                                  Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                                  host moves to a lower version only when `image` or `semver` changes.
                                maxLength: 512
                                minLength: 1
                                nullable: true
                                type: string
                            required:
                            - image
                            type: object
                        type: object
                      namespace:
                        description: "Internal: the team's namespace, if the ConfigMap and the pull secrets are there and not in the host's."
                        nullable: true
                        type: string
                      oci:
                        description: An artifact in an OCI registry.
                        nullable: true
                        properties:
                          image:
                            description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          pollInterval:
                            description: |-
                              How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                              unset, the host resolves the tag once for each change of the spec.
                            nullable: true
                            pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                            type: string
                          publicKeys:
                            description: Require a cosign signature by one of these PEM public keys.
                            items:
                              type: string
                            type: array
                          pullSecretRef:
                            description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                            nullable: true
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          semver:
                            description: |-
                              Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                              host moves to a lower version only when `image` or `semver` changes.
                            maxLength: 512
                            minLength: 1
                            nullable: true
                            type: string
                        required:
                        - image
                        type: object
                      sha256:
                        description: |-
                          If set, the host refuses a module that does not have this SHA-256 after unzipping, and after packing it with
                          `files`.
                        nullable: true
                        pattern: ^[0-9a-f]{64}$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of oci, configMap and file
                      rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                  resolvedFor:
                    description: The generation of the spec for which the references were resolved.
                    format: int64
                    nullable: true
                    type: integer
                  revision:
                    description: Identifies the module together with its config.
                    type: string
                  sha256:
                    description: The module's digest.
                    type: string
                  tag:
                    description: The tag that the module's `semver` chose.
                    nullable: true
                    type: string
                  version:
                    description: The version that the plugin gives itself.
                    type: string
                required:
                - plugin
                - revision
                - sha256
                type: object
              format:
                description: The version of the format that this status is stored in. The host migrates a status of an earlier format.
                format: int64
                type: integer
              history:
                description: The recent changes, oldest first.
                items:
                  properties:
                    config:
                      description: The revision's config. A history entry omits a config that another field of the status already has.
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                    ended:
                      description: When the rollout ended.
                      nullable: true
                      type: string
                    filesManifest:
                      description: The digest of the OCI manifest to which the files' reference resolved.
                      nullable: true
                      type: string
                    filesTag:
                      description: The tag that the files' `semver` chose.
                      nullable: true
                      type: string
                    manifest:
                      description: The digest of the OCI manifest to which the image reference resolved.
                      nullable: true
                      type: string
                    outcome:
                      description: How the rollout ended.
                      enum:
                      - Underway
                      - Complete
                      - RolledBack
                      - Abandoned
                      type: string
                    pinnedParents:
                      description: The number of parents that are pinned to this revision, by its id or by its version.
                      format: int64
                      type: integer
                    plugin:
                      description: Where to get the module again.
                      properties:
                        configMap:
                          description: A key of a ConfigMap in the host's namespace. The module may be gzipped.
                          nullable: true
                          properties:
                            key:
                              default: plugin.wasm
                              description: The key in the ConfigMap's binaryData.
                              type: string
                            name:
                              description: The ConfigMap's name.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                          required:
                          - name
                          type: object
                        file:
                          description: A file below the host's --plugin-dir.
                          nullable: true
                          properties:
                            path:
                              description: The path, relative to --plugin-dir.
                              minLength: 1
                              type: string
                          required:
                          - path
                          type: object
                        files:
                          description: Files, such as a published Helm chart, that the host packs with the module, as `oarlock pack` would.
                          nullable: true
                          properties:
                            inline:
                              additionalProperties:
                                maxLength: 16384
                                type: string
                              description: |-
                                The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
                                a file of the same path.
                              maxProperties: 16
                              type: object
                            oci:
                              description: A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
                              nullable: true
                              properties:
                                image:
                                  description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                                  maxLength: 1024
                                  minLength: 1
                                  type: string
                                pollInterval:
                                  description: |-
                                    How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                                    unset, the host resolves the tag once for each change of the spec.
                                  nullable: true
                                  pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                                  type: string
                                publicKeys:
                                  description: Require a cosign signature by one of these PEM public keys.
                                  items:
                                    type: string
                                  type: array
                                pullSecretRef:
                                  description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                                  nullable: true
                                  properties:
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - name
                                  type: object
                                semver:
                                  description: |-
                                    Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                                    host moves to a lower version only when `image` or `semver` changes.
                                  maxLength: 512
                                  minLength: 1
                                  nullable: true
                                  type: string
                              required:
                              - image
                              type: object
                          type: object
                        namespace:
                          description: "Internal: the team's namespace, if the ConfigMap and the pull secrets are there and not in the host's."
                          nullable: true
                          type: string
                        oci:
                          description: An artifact in an OCI registry.
                          nullable: true
                          properties:
                            image:
                              description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                              maxLength: 1024
                              minLength: 1
                              type: string
                            pollInterval:
                              description: |-
                                How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                                unset, the host resolves the tag once for each change of the spec.
                              nullable: true
                              pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                              type: string
                            publicKeys:
                              description: Require a cosign signature by one of these PEM public keys.
                              items:
                                type: string
                              type: array
                            pullSecretRef:
                              description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                              nullable: true
                              properties:
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                            semver:
                              description: |-
                                Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                                host moves to a lower version only when `image` or `semver` changes.
                              maxLength: 512
                              minLength: 1
                              nullable: true
                              type: string
                          required:
                          - image
                          type: object
                        sha256:
                          description: |-
                            If set, the host refuses a module that does not have this SHA-256 after unzipping, and after packing it with
                            `files`.
                          nullable: true
                          pattern: ^[0-9a-f]{64}$
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of oci, configMap and file
                        rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                    requestedBy:
                      description: |-
                        The field manager that put this revision in the spec. Absent if only the module's file, ConfigMap or tag
                        changed.
                      nullable: true
                      type: string
                    resolvedFor:
                      description: The generation of the spec for which the references were resolved.
                      format: int64
                      nullable: true
                      type: integer
                    revision:
                      description: Identifies the module together with its config.
                      type: string
                    settings:
                      description: Its settings that take effect at once.
                      nullable: true
                      properties:
                        audits:
                          description: Whether appliesTo had Audit.
                          type: boolean
                        limits:
                          description: The resource limits of one call of the plugin.
                          properties:
                            children:
                              default: 2000
                              description: The number of children, externals and patches in one response.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            memory:
                              default: 128Mi
                              description: The total size of the plugin's WebAssembly memories and tables.
                              pattern: ^[1-9][0-9]{0,9}(Ki|Mi|Gi|k|M|G)?$
                              type: string
                            output:
                              default: 16Mi
                              description: The total size of everything that one call returns.
                              pattern: ^[1-9][0-9]{0,9}(Ki|Mi|Gi|k|M|G)?$
                              type: string
                            timeout:
                              default: 2s
                              description: The CPU time of one call. Wall-clock time does not count, so other load on the host cannot cause a timeout.
                              pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                              type: string
                          type: object
                        serviceAccountName:
                          description: The service account, if the spec named one.
                          nullable: true
                          type: string
                      required:
                      - audits
                      - limits
                      type: object
                    sha256:
                      description: The module's digest.
                      type: string
                    started:
                      description: When the host first saw the revision.
                      nullable: true
                      type: string
                    tag:
                      description: The tag that the module's `semver` chose.
                      nullable: true
                      type: string
                    terms:
                      description: The policy's settings with this change, of those that are rehearsed.
                      properties:
                        appliesTo:
                          description: The value of spec.appliesTo that is in force, without Audit.
                          items:
                            enum:
                            - Children
                            - Admission
                            - Audit
                            type: string
                          type: array
                        exceptions:
                          description: The exceptions that are in force.
                          items:
                            properties:
                              expires:
                                description: The time from which the exception no longer applies, such as 2027-06-01T00:00:00Z.
                                format: date-time
                                nullable: true
                                type: string
                              kinds:
                                description: Only objects of these kinds, such as DaemonSet.
                                items:
                                  type: string
                                maxItems: 256
                                minItems: 1
                                type: array
                              names:
                                description: Only objects with these names.
                                items:
                                  type: string
                                maxItems: 256
                                minItems: 1
                                type: array
                              namespaces:
                                description: The namespaces of the objects. "*" is every namespace, and also covers cluster-scoped objects.
                                items:
                                  type: string
                                maxItems: 256
                                minItems: 1
                                type: array
                              reason:
                                description: Why the exception is made. Logs and reports repeat it.
                                maxLength: 512
                                minLength: 1
                                type: string
                              rules:
                                description: The names of the rules to waive, as `oarlock inspect` lists them. "*" is every rule.
                                items:
                                  type: string
                                maxItems: 256
                                minItems: 1
                                type: array
                              selector:
                                description: |-
                                  Only objects with these labels. A Pod template is selected by its own labels. To put the labels on an object in
                                  these namespaces, a user then needs the verb exempt on the WasmPolicy.
                                properties:
                                  matchExpressions:
                                    description: Requirements that must all hold.
                                    items:
                                      properties:
                                        key:
                                          description: The label's key.
                                          type: string
                                        operator:
                                          description: How the label must relate to the values.
                                          enum:
                                          - In
                                          - NotIn
                                          - Exists
                                          - DoesNotExist
                                          type: string
                                        values:
                                          description: The values for the operators In and NotIn.
                                          items:
                                            type: string
                                          type: array
                                      required:
                                      - key
                                      - operator
                                      type: object
                                    type: array
                                  matchLabels:
                                    additionalProperties:
                                      type: string
                                    description: Labels that must have these values.
                                    type: object
                                type: object
                            required:
                            - namespaces
                            - reason
                            - rules
                            type: object
                          type: array
                        failurePolicy:
                          description: The value of spec.failurePolicy that is in force.
                          enum:
                          - Fail
                          - Ignore
                          type: string
                        match:
                          description: The value of spec.match that is in force.
                          properties:
                            matchConditions:
                              description: |-
                                Only API requests for which all of these CEL conditions are true. Children, audits and `oarlock check`
                                ignore the conditions.
                              items:
                                properties:
                                  expression:
                                    description: A CEL expression over object, oldObject, request and authorizer, as in an admission webhook.
                                    type: string
                                  name:
                                    description: The condition's name, for error messages.
                                    type: string
                                required:
                                - expression
                                - name
                                type: object
                              maxItems: 61
                              type: array
                            namespaceSelector:
                              description: Only objects in namespaces with these labels.
                              properties:
                                matchExpressions:
                                  description: Requirements that must all hold.
                                  items:
                                    properties:
                                      key:
                                        description: The label's key.
                                        type: string
                                      operator:
                                        description: How the label must relate to the values.
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        description: The values for the operators In and NotIn.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: Labels that must have these values.
                                  type: object
                              type: object
                            objectSelector:
                              description: Only objects whose new or old version has these labels.
                              properties:
                                matchExpressions:
                                  description: Requirements that must all hold.
                                  items:
                                    properties:
                                      key:
                                        description: The label's key.
                                        type: string
                                      operator:
                                        description: How the label must relate to the values.
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        description: The values for the operators In and NotIn.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: Labels that must have these values.
                                  type: object
                              type: object
                            podTemplates:
                              description: |-
                                If true, a policy on Pods also evaluates the Pod that each Deployment, StatefulSet, DaemonSet, ReplicaSet,
                                ReplicationController, Job and CronJob would make.
                              type: boolean
                            rules:
                              description: The policy evaluates an object that matches any of these rules.
                              items:
                                properties:
                                  advisory:
                                    description: |-
                                      If true, the plugin evaluates these objects in a separate call that can only warn. The rule denies nothing,
                                      even if the plugin fails or no host is running.
                                    type: boolean
                                  apiGroups:
                                    description: The API groups to match. "" is the core group, and "*" is every group.
                                    items:
                                      type: string
                                    minItems: 1
                                    type: array
                                  apiVersions:
                                    default:
                                    - "*"
                                    description: The API versions to match. "*" is every version.
                                    items:
                                      type: string
                                    minItems: 1
                                    type: array
                                  operations:
                                    default:
                                    - CREATE
                                    - UPDATE
                                    description: "The operations to match: CREATE, UPDATE, DELETE, CONNECT or \"*\"."
                                    items:
                                      pattern: ^(CREATE|UPDATE|DELETE|CONNECT|\*)$
                                      type: string
                                    minItems: 1
                                    type: array
                                  resources:
                                    description: The resources to match, such as pods or pods/ephemeralcontainers. "*" is every resource.
                                    items:
                                      type: string
                                    minItems: 1
                                    type: array
                                required:
                                - apiGroups
                                - resources
                                type: object
                              maxItems: 128
                              minItems: 1
                              type: array
                          required:
                          - rules
                          type: object
                        mode:
                          description: The value of spec.mode that is in force.
                          enum:
                          - Enforce
                          - Warn
                          type: string
                        mutating:
                          description: The value of spec.mutating that is in force.
                          type: boolean
                        reads:
                          description: The value of spec.reads that is in force.
                          items:
                            properties:
                              apiVersion:
                                description: The group and version that the plugin reads.
                                maxLength: 317
                                pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                type: string
                              kind:
                                description: The kind that the plugin reads.
                                maxLength: 63
                                pattern: ^[A-Za-z][-A-Za-z0-9]*$
                                type: string
                              names:
                                description: Globs for the names that the objects may have. The default is every name.
                                items:
                                  type: string
                                type: array
                              namespaces:
                                description: |-
                                  Globs for the namespaces that the plugin may read. The default is ".", the namespace of the parent or of the
                                  object that a policy evaluates.
                                items:
                                  type: string
                                type: array
                              selector:
                                description: Only objects with these labels.
                                properties:
                                  matchExpressions:
                                    description: Requirements that must all hold.
                                    items:
                                      properties:
                                        key:
                                          description: The label's key.
                                          type: string
                                        operator:
                                          description: How the label must relate to the values.
                                          enum:
                                          - In
                                          - NotIn
                                          - Exists
                                          - DoesNotExist
                                          type: string
                                        values:
                                          description: The values for the operators In and NotIn.
                                          items:
                                            type: string
                                          type: array
                                      required:
                                      - key
                                      - operator
                                      type: object
                                    type: array
                                  matchLabels:
                                    additionalProperties:
                                      type: string
                                    description: Labels that must have these values.
                                    type: object
                                type: object
                            required:
                            - apiVersion
                            - kind
                            type: object
                          type: array
                      required:
                      - appliesTo
                      - failurePolicy
                      - match
                      - mode
                      - mutating
                      type: object
                    version:
                      description: The version that the plugin gives itself.
                      type: string
                  required:
                  - outcome
                  - plugin
                  - revision
                  - sha256
                  - terms
                  type: object
                maxItems: 10
                type: array
              holds:
                description: The record of held rollouts, including the value that approves the present hold.
                properties:
                  approval:
                    description: "While a rollout is held: the value of the annotation oarlock.dev/approve that releases the hold."
                    nullable: true
                    type: string
                  count:
                    default: 0
                    description: How many holds there have been.
                    format: int64
                    type: integer
                  revisions:
                    description: The revisions that have been held, up to 64.
                    items:
                      type: string
                    type: array
                  subject:
                    description: "While a rollout is held: a digest of what is held, and why."
                    nullable: true
                    type: string
                type: object
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                nullable: true
                type: integer
              rollout:
                description: The latest rollout.
                nullable: true
                properties:
                  deniedObjects:
                    default: 0
                    description: The number of objects that pass today and would be denied.
                    format: int64
                    type: integer
                  message:
                    description: Why the change is held.
                    type: string
                  phase:
                    default: Rehearsing
                    description: Rehearsing, Held or Complete.
                    enum:
                    - Rehearsing
                    - Held
                    - Progressing
                    - Complete
                    - RolledBack
                    type: string
                  rehearsedFor:
                    description: The generation of the spec that was rehearsed.
                    format: int64
                    nullable: true
                    type: integer
                  samples:
                    description: Examples of the parents that would stall and the objects that would be denied.
                    items:
                      type: string
                    type: array
                  spentApproval:
                    description: The last approval that was used, in a status of format 1 or 2. The host moves it to status.holds.
                    nullable: true
                    type: string
                  stalledParents:
                    default: 0
                    description: The number of parents that work today and would stall.
                    format: int64
                    type: integer
                type: object
              terms:
                description: |-
                  The policy's settings that are in force. While a change is being rehearsed or is held, the spec has the new
                  settings and this field has the old settings.
                nullable: true
                properties:
                  appliesTo:
                    description: The value of spec.appliesTo that is in force, without Audit.
                    items:
                      enum:
                      - Children
                      - Admission
                      - Audit
                      type: string
                    type: array
                  exceptions:
                    description: The exceptions that are in force.
                    items:
                      properties:
                        expires:
                          description: The time from which the exception no longer applies, such as 2027-06-01T00:00:00Z.
                          format: date-time
                          nullable: true
                          type: string
                        kinds:
                          description: Only objects of these kinds, such as DaemonSet.
                          items:
                            type: string
                          maxItems: 256
                          minItems: 1
                          type: array
                        names:
                          description: Only objects with these names.
                          items:
                            type: string
                          maxItems: 256
                          minItems: 1
                          type: array
                        namespaces:
                          description: The namespaces of the objects. "*" is every namespace, and also covers cluster-scoped objects.
                          items:
                            type: string
                          maxItems: 256
                          minItems: 1
                          type: array
                        reason:
                          description: Why the exception is made. Logs and reports repeat it.
                          maxLength: 512
                          minLength: 1
                          type: string
                        rules:
                          description: The names of the rules to waive, as `oarlock inspect` lists them. "*" is every rule.
                          items:
                            type: string
                          maxItems: 256
                          minItems: 1
                          type: array
                        selector:
                          description: |-
                            Only objects with these labels. A Pod template is selected by its own labels. To put the labels on an object in
                            these namespaces, a user then needs the verb exempt on the WasmPolicy.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    description: The label's key.
                                    type: string
                                  operator:
                                    description: How the label must relate to the values.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values for the operators In and NotIn.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must have these values.
                              type: object
                          type: object
                      required:
                      - namespaces
                      - reason
                      - rules
                      type: object
                    type: array
                  failurePolicy:
                    description: The value of spec.failurePolicy that is in force.
                    enum:
                    - Fail
                    - Ignore
                    type: string
                  match:
                    description: The value of spec.match that is in force.
                    properties:
                      matchConditions:
                        description: |-
                          Only API requests for which all of these CEL conditions are true. Children, audits and `oarlock check`
                          ignore the conditions.
                        items:
                          properties:
                            expression:
                              description: A CEL expression over object, oldObject, request and authorizer, as in an admission webhook.
                              type: string
                            name:
                              description: The condition's name, for error messages.
                              type: string
                          required:
                          - expression
                          - name
                          type: object
                        maxItems: 61
                        type: array
                      namespaceSelector:
                        description: Only objects in namespaces with these labels.
                        properties:
                          matchExpressions:
                            description: Requirements that must all hold.
                            items:
                              properties:
                                key:
                                  description: The label's key.
                                  type: string
                                operator:
                                  description: How the label must relate to the values.
                                  enum:
                                  - In
                                  - NotIn
                                  - Exists
                                  - DoesNotExist
                                  type: string
                                values:
                                  description: The values for the operators In and NotIn.
                                  items:
                                    type: string
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                            type: array
                          matchLabels:
                            additionalProperties:
                              type: string
                            description: Labels that must have these values.
                            type: object
                        type: object
                      objectSelector:
                        description: Only objects whose new or old version has these labels.
                        properties:
                          matchExpressions:
                            description: Requirements that must all hold.
                            items:
                              properties:
                                key:
                                  description: The label's key.
                                  type: string
                                operator:
                                  description: How the label must relate to the values.
                                  enum:
                                  - In
                                  - NotIn
                                  - Exists
                                  - DoesNotExist
                                  type: string
                                values:
                                  description: The values for the operators In and NotIn.
                                  items:
                                    type: string
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                            type: array
                          matchLabels:
                            additionalProperties:
                              type: string
                            description: Labels that must have these values.
                            type: object
                        type: object
                      podTemplates:
                        description: |-
                          If true, a policy on Pods also evaluates the Pod that each Deployment, StatefulSet, DaemonSet, ReplicaSet,
                          ReplicationController, Job and CronJob would make.
                        type: boolean
                      rules:
                        description: The policy evaluates an object that matches any of these rules.
                        items:
                          properties:
                            advisory:
                              description: |-
                                If true, the plugin evaluates these objects in a separate call that can only warn. The rule denies nothing,
                                even if the plugin fails or no host is running.
                              type: boolean
                            apiGroups:
                              description: The API groups to match. "" is the core group, and "*" is every group.
                              items:
                                type: string
                              minItems: 1
                              type: array
                            apiVersions:
                              default:
                              - "*"
                              description: The API versions to match. "*" is every version.
                              items:
                                type: string
                              minItems: 1
                              type: array
                            operations:
                              default:
                              - CREATE
                              - UPDATE
                              description: "The operations to match: CREATE, UPDATE, DELETE, CONNECT or \"*\"."
                              items:
                                pattern: ^(CREATE|UPDATE|DELETE|CONNECT|\*)$
                                type: string
                              minItems: 1
                              type: array
                            resources:
                              description: The resources to match, such as pods or pods/ephemeralcontainers. "*" is every resource.
                              items:
                                type: string
                              minItems: 1
                              type: array
                          required:
                          - apiGroups
                          - resources
                          type: object
                        maxItems: 128
                        minItems: 1
                        type: array
                    required:
                    - rules
                    type: object
                  mode:
                    description: The value of spec.mode that is in force.
                    enum:
                    - Enforce
                    - Warn
                    type: string
                  mutating:
                    description: The value of spec.mutating that is in force.
                    type: boolean
                  reads:
                    description: The value of spec.reads that is in force.
                    items:
                      properties:
                        apiVersion:
                          description: The group and version that the plugin reads.
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        kind:
                          description: The kind that the plugin reads.
                          maxLength: 63
                          pattern: ^[A-Za-z][-A-Za-z0-9]*$
                          type: string
                        names:
                          description: Globs for the names that the objects may have. The default is every name.
                          items:
                            type: string
                          type: array
                        namespaces:
                          description: |-
                            Globs for the namespaces that the plugin may read. The default is ".", the namespace of the parent or of the
                            object that a policy evaluates.
                          items:
                            type: string
                          type: array
                        selector:
                          description: Only objects with these labels.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    description: The label's key.
                                    type: string
                                  operator:
                                    description: How the label must relate to the values.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values for the operators In and NotIn.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must have these values.
                              type: object
                          type: object
                      required:
                      - apiVersion
                      - kind
                      type: object
                    type: array
                required:
                - appliesTo
                - failurePolicy
                - match
                - mode
                - mutating
                type: object
            type: object
        required:
        - spec
        title: WasmPolicy
        type: object
        x-kubernetes-validations:
        - message: the name must be at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: wasmrollouts.oarlock.dev
spec:
  group: oarlock.dev
  names:
    categories:
    - oarlock
    kind: WasmRollout
    plural: wasmrollouts
    singular: wasmrollout
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.current.version
      name: Version
      type: string
    - jsonPath: .status.rollout.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.parents.total
      name: Parents
      type: integer
    - jsonPath: .status.parents.stalled
      name: Stalled
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Chooses the module and the config of the WasmController of the same name, which is delegated to this namespace.
        properties:
          spec:
            description: The module and the config that the team asks for.
            properties:
              config:
                description: The plugin's own settings. At most 256 KiB as JSON.
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
              plugin:
                description: Where the module comes from. The default is the WasmController's own spec.plugin.
                nullable: true
                properties:
                  configMap:
                    description: A key of a ConfigMap in this namespace. It needs sha256.
                    nullable: true
                    properties:
                      key:
                        default: plugin.wasm
                        description: The key in the ConfigMap's binaryData.
                        type: string
                      name:
                        description: The ConfigMap's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  files:
                    description: Files, such as a published Helm chart, that the host packs with the module.
                    nullable: true
                    properties:
                      inline:
                        additionalProperties:
                          maxLength: 16384
                          type: string
                        description: |-
                          The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
                          a file of the same path.
                        maxProperties: 16
                        type: object
                      oci:
                        description: A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
                        nullable: true
                        properties:
                          image:
                            description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          pollInterval:
                            description: |-
                              How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                              unset, the host resolves the tag once for each change of the spec.
                            nullable: true
                            pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                            type: string
                          publicKeys:
                            description: Require a cosign signature by one of these PEM public keys.
                            items:
                              type: string
                            type: array
                          pullSecretRef:
                            description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                            nullable: true
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          semver:
                            description: |-
                              Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                              host moves to a lower version only when `image` or `semver` changes.
                            maxLength: 512
                            minLength: 1
                            nullable: true
                            type: string
                        required:
                        - image
                        type: object
                    type: object
                  oci:
                    description: An artifact in an OCI registry. The WasmController's publicKeys replace any that are given here.
                    nullable: true
                    properties:
                      image:
                        description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                        maxLength: 1024
                        minLength: 1
                        type: string
                      pollInterval:
                        description: |-
                          How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                          unset, the host resolves the tag once for each change of the spec.
                        nullable: true
                        pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                        type: string
                      publicKeys:
                        description: Require a cosign signature by one of these PEM public keys.
                        items:
                          type: string
                        type: array
                      pullSecretRef:
                        description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                        nullable: true
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      semver:
                        description: |-
                          Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                          host moves to a lower version only when `image` or `semver` changes.
                        maxLength: 512
                        minLength: 1
                        nullable: true
                        type: string
                    required:
                    - image
                    type: object
                  sha256:
                    description: The SHA-256 that the module must have. Alone, it names a module in status.history.
                    nullable: true
                    pattern: ^[0-9a-f]{64}$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of oci and configMap, or only sha256
                  rule: has(self.oci) != has(self.configMap) || !has(self.oci) && !has(self.files) && has(self.sha256)
              rollout:
                description: Stricter settings than those of the WasmController's spec.rollout. The host refuses looser ones.
                properties:
                  approval:
                    description: Manual, or the WasmController's.
                    enum:
                    - Auto
                    - Manual
                    - null
                    nullable: true
                    type: string
                  maxDeletes:
                    description: At most the WasmController's.
                    minimum: 0.0
                    nullable: true
                    pattern: ^(100|[1-9]?[0-9])%$
                    x-kubernetes-int-or-string: true
                  minReady:
                    description: At least the WasmController's.
                    nullable: true
                    pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                    type: string
                  stepTimeout:
                    description: At most the WasmController's.
                    nullable: true
                    pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                    type: string
                  steps:
                    description: |-
                      The WasmController's steps in their order, each with the same or a longer soak and the same or a manual approval.
                      More steps may follow.
                    items:
                      properties:
                        approval:
                          description: With Manual, the host holds the rollout before this step, until it is approved.
                          enum:
                          - Auto
                          - Manual
                          type: string
                        canary:
                          description: Move only one parent. The host picks a ready parent that the revision changes.
                          type: boolean
                        namespaceSelector:
                          description: Only parents in namespaces with these labels.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    description: The label's key.
                                    type: string
                                  operator:
                                    description: How the label must relate to the values.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values for the operators In and NotIn.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must have these values.
                              type: object
                          type: object
                        percent:
                          description: Only this share of the parents, chosen by a hash of their UIDs.
                          format: int64
                          maximum: 100.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        selector:
                          description: Only parents with these labels.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    description: The label's key.
                                    type: string
                                  operator:
                                    description: How the label must relate to the values.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values for the operators In and NotIn.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must have these values.
                              type: object
                          type: object
                        soak:
                          description: How long the moved parents must stay ready before the step passes. The soak replaces minReady for this step.
                          nullable: true
                          pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                          type: string
                      type: object
                    maxItems: 20
                    nullable: true
                    type: array
                type: object
            type: object
          status:
            description: A copy of the WasmController's status. The host never reads it.
            nullable: true
            properties:
              attempts:
                description: |-
                  Revisions that were tried after the current one, but did not finish rolling out. A parent stays on such a
                  revision if that revision has already run a `once` child, such as a migration Job, for the parent.
                items:
                  description: A revision that has reached some parents, and has not completed.
                  properties:
                    revision:
                      default: ""
                      description: The revision.
                      type: string
                    started:
                      default: ""
                      description: When the first step of the revision's rollout began.
                      type: string
                  type: object
                type: array
              behind:
                description: The parents that the current revision has not yet reconciled, such as paused parents.
                items:
                  description: Parents that a completed rollout did not reach, such as paused ones.
                  properties:
                    outside:
                      description: If set, the rollout watched only these namespaces, so it also missed every parent outside them.
                      items:
                        type: string
                      type: array
                    parents:
                      description: "Internal: hashes of the parents in this entry."
                      type: string
                    revision:
                      default: ""
                      description: The revision that last reconciled the parents in this entry.
                      type: string
                  type: object
                type: array
              candidate:
                description: The revision that is being rolled out, or that was rolled back.
                nullable: true
                properties:
                  config:
                    description: The revision's config. A history entry omits a config that another field of the status already has.
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                  filesManifest:
                    description: The digest of the OCI manifest to which the files' reference resolved.
                    nullable: true
                    type: string
                  filesTag:
                    description: The tag that the files' `semver` chose.
                    nullable: true
                    type: string
                  manifest:
                    description: The digest of the OCI manifest to which the image reference resolved.
                    nullable: true
                    type: string
                  plugin:
                    description: Where to get the module again.
                    properties:
                      configMap:
                        description: A key of a ConfigMap in the host's namespace. The module may be gzipped.
                        nullable: true
                        properties:
                          key:
                            default: plugin.wasm
                            description: The key in the ConfigMap's binaryData.
                            type: string
                          name:
                            description: The ConfigMap's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      file:
                        description: A file below the host's --plugin-dir.
                        nullable: true
                        properties:
                          path:
                            description: The path, relative to --plugin-dir.
                            minLength: 1
                            type: string
                        required:
                        - path
                        type: object
                      files:
                        description: Files, such as a published Helm chart, that the host packs with the module, as `oarlock pack` would.
                        nullable: true
                        properties:
                          inline:
                            additionalProperties:
                              maxLength: 16384
                              type: string
                            description: |-
                              The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
                              a file of the same path.
                            maxProperties: 16
                            type: object
                          oci:
                            description: A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
                            nullable: true
                            properties:
                              image:
                                description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                                maxLength: 1024
                                minLength: 1
                                type: string
                              pollInterval:
                                description: |-
                                  How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                                  unset, the host resolves the tag once for each change of the spec.
                                nullable: true
                                pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                                type: string
                              publicKeys:
                                description: Require a cosign signature by one of these PEM public keys.
                                items:
                                  type: string
                                type: array
                              pullSecretRef:
                                description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                                nullable: true
                                properties:
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - name
                                type: object
                              semver:
                                description: |-
                                  Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                                  host moves to a lower version only when `image` or `semver` changes.
                                maxLength: 512
                                minLength: 1
                                nullable: true
                                type: string
                            required:
                            - image
                            type: object
                        type: object
                      namespace:
                        description: "Internal: the team's namespace, if the ConfigMap and the pull secrets are there and not in the host's."
                        nullable: true
                        type: string
                      oci:
                        description: An artifact in an OCI registry.
                        nullable: true
                        properties:
                          image:
                            description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          pollInterval:
                            description: |-
                              How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                              unset, the host resolves the tag once for each change of the spec.
                            nullable: true
                            pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                            type: string
                          publicKeys:
                            description: Require a cosign signature by one of these PEM public keys.
                            items:
                              type: string
                            type: array
                          pullSecretRef:
                            description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                            nullable: true
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          semver:
                            description: |-
                              Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                              host moves to a lower version only when `image` or `semver` changes.
                            maxLength: 512
                            minLength: 1
                            nullable: true
                            type: string
                        required:
                        - image
                        type: object
                      sha256:
                        description: |-
                          If set, the host refuses a module that does not have this SHA-256 after unzipping, and after packing it with
                          `files`.
                        nullable: true
                        pattern: ^[0-9a-f]{64}$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of oci, configMap and file
                      rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                  resolvedFor:
                    description: The generation of the spec for which the references were resolved.
                    format: int64
                    nullable: true
                    type: integer
                  revision:
                    description: Identifies the module together with its config.
                    type: string
                  sha256:
                    description: The module's digest.
                    type: string
                  tag:
                    description: The tag that the module's `semver` chose.
                    nullable: true
                    type: string
                  version:
                    description: The version that the plugin gives itself.
                    type: string
                required:
                - plugin
                - revision
                - sha256
                type: object
              ceiling:
                description: The WasmController's spec, without its config and its endpoints' logins.
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
              childKinds:
                description: The rules of spec.children, and removed rules whose kinds still have children.
                items:
                  properties:
                    adoption:
                      description: |-
                        Whether the host adopts an existing object that has a child's name. Uncontrolled adopts an object that has
                        no controller ownerReference. An adopted Namespace is never deleted. The default is Never.
                      enum:
                      - Never
                      - Uncontrolled
                      type: string
                    apiVersion:
                      description: The children's API group, and the version in which the plugin sees them.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    ignoreFields:
                      description: |-
                        JSON Pointers to fields that the host sets only when it creates a child, so that others can change them. A *
                        matches any index or key.
                      items:
                        maxLength: 1024
                        pattern: ^(/([^/~]|~[01])+)+$
                        type: string
                      maxItems: 64
                      type: array
                    kind:
                      description: The children's kind.
                      maxLength: 63
                      pattern: ^[A-Za-z][-A-Za-z0-9]*$
                      type: string
                    names:
                      description: Globs for the names that the objects may have. The default is every name.
                      items:
                        type: string
                      type: array
                    namespaces:
                      description: |-
                        Globs for the namespaces that the children may be in. The default is ".", which means the parent's
                        namespace, the parent itself if it is a Namespace, and Namespaces that are its children. kube-* and the
                        host's namespace must be named literally.
                      items:
                        type: string
                      type: array
                    prune:
                      description: |-
                        With Confirm, the host prunes or recreates a child only after someone runs `oarlock prune`, or approves a held
                        rollout that warned of the loss. The default is Confirm for
                        PersistentVolumeClaim, PersistentVolume, VolumeSnapshot, Namespace and CustomResourceDefinition,
                        and Auto for other kinds.
                      enum:
                      - Auto
                      - Confirm
                      - null
                      nullable: true
                      type: string
                  required:
                  - apiVersion
                  - kind
                  type: object
                  x-kubernetes-validations:
                  - message: Oarlock's own kinds cannot be children
                    rule: "!self.apiVersion.startsWith('oarlock.dev/')"
                  - message: Namespace children need names
                    rule: self.apiVersion != 'v1' || self.kind != 'Namespace' || (has(self.names) && size(self.names) > 0)
                type: array
              conditions:
                description: |-
                  Ready is true when the revision that the spec names is in use. Stalled parents do not affect Ready. Reconciling
                  and Stalled are present only while they are true.
                items:
                  properties:
                    lastTransitionTime:
                      default: ""
                      description: When the status last changed.
                      type: string
                    message:
                      default: ""
                      description: A human-readable explanation.
                      type: string
                    observedGeneration:
                      description: The generation that the condition is about.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      description: The cause, as one CamelCase word.
                      type: string
                    status:
                      default: ""
                      description: True, False or Unknown.
                      type: string
                    type:
                      default: ""
                      description: What the condition is about.
                      type: string
                  type: object
                type: array
              crd:
                description: The state of the CRDs that the host manages.
                properties:
                  childrenSettledFor:
                    description: A digest of the modules and the names for which the CRDs of spec.manageChildCrds were last upgraded.
                    type: string
                  converter:
                    description: The revision that converts parents between the CRD's versions.
                    nullable: true
                    properties:
                      config:
                        description: The revision's config. A history entry omits a config that another field of the status already has.
                        type: object
                        x-kubernetes-map-type: atomic
                        x-kubernetes-preserve-unknown-fields: true
                      filesManifest:
                        description: The digest of the OCI manifest to which the files' reference resolved.
                        nullable: true
                        type: string
                      filesTag:
                        description: The tag that the files' `semver` chose.
                        nullable: true
                        type: string
                      manifest:
                        description: The digest of the OCI manifest to which the image reference resolved.
                        nullable: true
                        type: string
                      plugin:
                        description: Where to get the module again.
                        properties:
                          configMap:
                            description: A key of a ConfigMap in the host's namespace. The module may be gzipped.
                            nullable: true
                            properties:
                              key:
                                default: plugin.wasm
                                description: The key in the ConfigMap's binaryData.
                                type: string
                              name:
                                description: The ConfigMap's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          file:
                            description: A file below the host's --plugin-dir.
                            nullable: true
                            properties:
                              path:
                                description: The path, relative to --plugin-dir.
                                minLength: 1
                                type: string
                            required:
                            - path
                            type: object
                          files:
                            description: Files, such as a published Helm chart, that the host packs with the module, as `oarlock pack` would.
                            nullable: true
                            properties:
                              inline:
                                additionalProperties:
                                  maxLength: 16384
                                  type: string
                                description: |-
                                  The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
                                  a file of the same path.
                                maxProperties: 16
                                type: object
                              oci:
                                description: A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
                                nullable: true
                                properties:
                                  image:
                                    description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                                    maxLength: 1024
                                    minLength: 1
                                    type: string
                                  pollInterval:
                                    description: |-
                                      How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                                      unset, the host resolves the tag once for each change of the spec.
                                    nullable: true
                                    pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                                    type: string
                                  publicKeys:
                                    description: Require a cosign signature by one of these PEM public keys.
                                    items:
                                      type: string
                                    type: array
                                  pullSecretRef:
                                    description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                                    nullable: true
                                    properties:
                                      name:
                                        description: The Secret's name.
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                        type: string
                                    required:
                                    - name
                                    type: object
                                  semver:
                                    description: |-
                                      Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                                      host moves to a lower version only when `image` or `semver` changes.
                                    maxLength: 512
                                    minLength: 1
                                    nullable: true
                                    type: string
                                required:
                                - image
                                type: object
                            type: object
                          namespace:
                            description: "Internal: the team's namespace, if the ConfigMap and the pull secrets are there and not in the host's."
                            nullable: true
                            type: string
                          oci:
                            description: An artifact in an OCI registry.
                            nullable: true
                            properties:
                              image:
                                description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                                maxLength: 1024
                                minLength: 1
                                type: string
                              pollInterval:
                                description: |-
                                  How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                                  unset, the host resolves the tag once for each change of the spec.
                                nullable: true
                                pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                                type: string
                              publicKeys:
                                description: Require a cosign signature by one of these PEM public keys.
                                items:
                                  type: string
                                type: array
                              pullSecretRef:
                                description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                                nullable: true
                                properties:
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - name
                                type: object
                              semver:
                                description: |-
                                  Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                                  host moves to a lower version only when `image` or `semver` changes.
                                maxLength: 512
                                minLength: 1
                                nullable: true
                                type: string
                            required:
                            - image
                            type: object
                          sha256:
                            description: |-
                              If set, the host refuses a module that does not have this SHA-256 after unzipping, and after packing it with
                              `files`.
                            nullable: true
                            pattern: ^[0-9a-f]{64}$
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of oci, configMap and file
                          rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                      resolvedFor:
                        description: The generation of the spec for which the references were resolved.
                        format: int64
                        nullable: true
                        type: integer
                      revision:
                        description: Identifies the module together with its config.
                        type: string
                      sha256:
                        description: The module's digest.
                        type: string
                      tag:
                        description: The tag that the module's `semver` chose.
                        nullable: true
                        type: string
                      version:
                        description: The version that the plugin gives itself.
                        type: string
                    required:
                    - plugin
                    - revision
                    - sha256
                    type: object
                  pending:
                    description: Whether the CRD has yet to get the current revision's defaults, validation and storage version.
                    type: boolean
                  widened:
                    description: Whether the CRD's validation has been loosened for a candidate.
                    type: boolean
                  withoutDefaults:
                    description: |-
                      The revisions that Oarlock's first release rolled out. The host gives such a revision its parents without adding
                      the defaults of the plugin's own CRD. A revision leaves the list when it is rolled out again.
                    items:
                      type: string
                    type: array
                type: object
              current:
                description: "The current revision: the last one whose rollout completed."
                nullable: true
                properties:
                  config:
                    description: The revision's config. A history entry omits a config that another field of the status already has.
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                  filesManifest:
                    description: The digest of the OCI manifest to which the files' reference resolved.
                    nullable: true
                    type: string
                  filesTag:
                    description: The tag that the files' `semver` chose.
                    nullable: true
                    type: string
                  manifest:
                    description: The digest of the OCI manifest to which the image reference resolved.
                    nullable: true
                    type: string
                  plugin:
                    description: Where to get the module again.
                    properties:
                      configMap:
                        description: A key of a ConfigMap in the host's namespace. The module may be gzipped.
                        nullable: true
                        properties:
                          key:
                            default: plugin.wasm
                            description: The key in the ConfigMap's binaryData.
                            type: string
                          name:
                            description: The ConfigMap's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      file:
                        description: A file below the host's --plugin-dir.
                        nullable: true
                        properties:
                          path:
                            description: The path, relative to --plugin-dir.
                            minLength: 1
                            type: string
                        required:
                        - path
                        type: object
                      files:
                        description: Files, such as a published Helm chart, that the host packs with the module, as `oarlock pack` would.
                        nullable: true
                        properties:
                          inline:
                            additionalProperties:
                              maxLength: 16384
                              type: string
                            description: |-
                              The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
                              a file of the same path.
                            maxProperties: 16
                            type: object
                          oci:
                            description: A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
                            nullable: true
                            properties:
                              image:
                                description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                                maxLength: 1024
                                minLength: 1
                                type: string
                              pollInterval:
                                description: |-
                                  How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                                  unset, the host resolves the tag once for each change of the spec.
                                nullable: true
                                pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                                type: string
                              publicKeys:
                                description: Require a cosign signature by one of these PEM public keys.
                                items:
                                  type: string
                                type: array
                              pullSecretRef:
                                description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                                nullable: true
                                properties:
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - name
                                type: object
                              semver:
                                description: |-
                                  Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                                  host moves to a lower version only when `image` or `semver` changes.
                                maxLength: 512
                                minLength: 1
                                nullable: true
                                type: string
                            required:
                            - image
                            type: object
                        type: object
                      namespace:
                        description: "Internal: the team's namespace, if the ConfigMap and the pull secrets are there and not in the host's."
                        nullable: true
                        type: string
                      oci:
                        description: An artifact in an OCI registry.
                        nullable: true
                        properties:
                          image:
                            description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          pollInterval:
                            description: |-
                              How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                              unset, the host resolves the tag once for each change of the spec.
                            nullable: true
                            pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                            type: string
                          publicKeys:
                            description: Require a cosign signature by one of these PEM public keys.
                            items:
                              type: string
                            type: array
                          pullSecretRef:
                            description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                            nullable: true
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          semver:
                            description: |-
                              Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                              host moves to a lower version only when `image` or `semver` changes.
                            maxLength: 512
                            minLength: 1
                            nullable: true
                            type: string
                        required:
                        - image
                        type: object
                      sha256:
                        description: |-
                          If set, the host refuses a module that does not have this SHA-256 after unzipping, and after packing it with
                          `files`.
                        nullable: true
                        pattern: ^[0-9a-f]{64}$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of oci, configMap and file
                      rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                  resolvedFor:
                    description: The generation of the spec for which the references were resolved.
                    format: int64
                    nullable: true
                    type: integer
                  revision:
                    description: Identifies the module together with its config.
                    type: string
                  sha256:
                    description: The module's digest.
                    type: string
                  tag:
                    description: The tag that the module's `semver` chose.
                    nullable: true
                    type: string
                  version:
                    description: The version that the plugin gives itself.
                    type: string
                required:
                - plugin
                - revision
                - sha256
                type: object
              delegated:
                description: "For a delegated controller: its WasmRollout as the host has last read it."
                nullable: true
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Those of its annotations that the host acts on.
                    type: object
                  changes:
                    default: 0
                    description: How often the spec has changed.
                    format: int64
                    type: integer
                  fault:
                    description: Why the spec is not recorded.
                    type: string
                  generation:
                    default: 0
                    description: The WasmRollout's generation.
                    format: int64
                    type: integer
                  namespace:
                    default: ""
                    description: The WasmRollout's namespace.
                    type: string
                  spec:
                    default: {}
                    description: The WasmRollout's spec.
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                  start:
                    default: ""
                    description: "Internal: a digest of the WasmController's own spec.plugin at that time."
                    type: string
                  uid:
                    default: ""
                    description: The WasmRollout's UID.
                    type: string
                type: object
              externals:
                description: The number of externals that the parents own.
                format: int64
                nullable: true
                type: integer
              format:
                description: The version of the format that this status is stored in. The host migrates a status of an earlier format.
                format: int64
                type: integer
              history:
                description: The latest rollouts, oldest first.
                items:
                  properties:
                    config:
                      description: The revision's config. A history entry omits a config that another field of the status already has.
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                    ended:
                      description: When the rollout ended.
                      nullable: true
                      type: string
                    filesManifest:
                      description: The digest of the OCI manifest to which the files' reference resolved.
                      nullable: true
                      type: string
                    filesTag:
                      description: The tag that the files' `semver` chose.
                      nullable: true
                      type: string
                    manifest:
                      description: The digest of the OCI manifest to which the image reference resolved.
                      nullable: true
                      type: string
                    outcome:
                      description: How the rollout ended.
                      enum:
                      - Underway
                      - Complete
                      - RolledBack
                      - Abandoned
                      type: string
                    pinnedParents:
                      description: The number of parents that are pinned to this revision, by its id or by its version.
                      format: int64
                      type: integer
                    plugin:
                      description: Where to get the module again.
                      properties:
                        configMap:
                          description: A key of a ConfigMap in the host's namespace. The module may be gzipped.
                          nullable: true
                          properties:
                            key:
                              default: plugin.wasm
                              description: The key in the ConfigMap's binaryData.
                              type: string
                            name:
                              description: The ConfigMap's name.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                          required:
                          - name
                          type: object
                        file:
                          description: A file below the host's --plugin-dir.
                          nullable: true
                          properties:
                            path:
                              description: The path, relative to --plugin-dir.
                              minLength: 1
                              type: string
                          required:
                          - path
                          type: object
                        files:
                          description: Files, such as a published Helm chart, that the host packs with the module, as `oarlock pack` would.
                          nullable: true
                          properties:
                            inline:
                              additionalProperties:
                                maxLength: 16384
                                type: string
                              description: |-
                                The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
                                a file of the same path.
                              maxProperties: 16
                              type: object
                            oci:
                              description: A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
                              nullable: true
                              properties:
                                image:
                                  description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                                  maxLength: 1024
                                  minLength: 1
                                  type: string
                                pollInterval:
                                  description: |-
                                    How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                                    unset, the host resolves the tag once for each change of the spec.
                                  nullable: true
                                  pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                                  type: string
                                publicKeys:
                                  description: Require a cosign signature by one of these PEM public keys.
                                  items:
                                    type: string
                                  type: array
                                pullSecretRef:
                                  description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                                  nullable: true
                                  properties:
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - name
                                  type: object
                                semver:
                                  description: |-
                                    Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                                    host moves to a lower version only when `image` or `semver` changes.
                                  maxLength: 512
                                  minLength: 1
                                  nullable: true
                                  type: string
                              required:
                              - image
                              type: object
                          type: object
                        namespace:
                          description: "Internal: the team's namespace, if the ConfigMap and the pull secrets are there and not in the host's."
                          nullable: true
                          type: string
                        oci:
                          description: An artifact in an OCI registry.
                          nullable: true
                          properties:
                            image:
                              description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                              maxLength: 1024
                              minLength: 1
                              type: string
                            pollInterval:
                              description: |-
                                How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                                unset, the host resolves the tag once for each change of the spec.
                              nullable: true
                              pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                              type: string
                            publicKeys:
                              description: Require a cosign signature by one of these PEM public keys.
                              items:
                                type: string
                              type: array
                            pullSecretRef:
                              description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                              nullable: true
                              properties:
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                            semver:
                              description: |-
                                Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                                host moves to a lower version only when `image` or `semver` changes.
                              maxLength: 512
                              minLength: 1
                              nullable: true
                              type: string
                          required:
                          - image
                          type: object
                        sha256:
                          description: |-
                            If set, the host refuses a module that does not have this SHA-256 after unzipping, and after packing it with
                            `files`.
                          nullable: true
                          pattern: ^[0-9a-f]{64}$
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of oci, configMap and file
                        rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                    requestedBy:
                      description: |-
                        The field manager that put this revision in the spec. Absent if only the module's file, ConfigMap or tag
                        changed.
                      nullable: true
                      type: string
                    resolvedFor:
                      description: The generation of the spec for which the references were resolved.
                      format: int64
                      nullable: true
                      type: integer
                    revision:
                      description: Identifies the module together with its config.
                      type: string
                    sha256:
                      description: The module's digest.
                      type: string
                    started:
                      description: When the host first saw the revision.
                      nullable: true
                      type: string
                    tag:
                      description: The tag that the module's `semver` chose.
                      nullable: true
                      type: string
                    version:
                      description: The version that the plugin gives itself.
                      type: string
                  required:
                  - outcome
                  - plugin
                  - revision
                  - sha256
                  type: object
                maxItems: 100
                type: array
              holds:
                description: The record of held rollouts, including the value that approves the present hold.
                properties:
                  approval:
                    description: "While a rollout is held: the value of the annotation oarlock.dev/approve that releases the hold."
                    nullable: true
                    type: string
                  count:
                    default: 0
                    description: How many holds there have been.
                    format: int64
                    type: integer
                  revisions:
                    description: The revisions that have been held, up to 64.
                    items:
                      type: string
                    type: array
                  subject:
                    description: "While a rollout is held: a digest of what is held, and why."
                    nullable: true
                    type: string
                type: object
              leftBehind:
                description: The externals and patches whose parent no longer exists. The host leaves them as they are.
                nullable: true
                properties:
                  count:
                    description: How many there are.
                    format: int64
                    type: integer
                  samples:
                    description: Up to 5 of them, each with its parent and the name of its record.
                    items:
                      type: string
                    type: array
                required:
                - count
                - samples
                type: object
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                nullable: true
                type: integer
              parentNamespaces:
                description: The namespaces in which parents may have this controller's finalizer. "*" is every namespace.
                items:
                  type: string
                type: array
              parents:
                description: The numbers of parents by state.
                nullable: true
                properties:
                  ready:
                    description: The number of parents that are ready.
                    format: int64
                    type: integer
                  stalled:
                    description: The number of parents that are stalled.
                    format: int64
                    type: integer
                  total:
                    description: The number of parents that this controller reconciles.
                    format: int64
                    type: integer
                required:
                - ready
                - stalled
                - total
                type: object
              patches:
                description: The number of patches that the parents have set.
                format: int64
                nullable: true
                type: integer
              previous:
                description: The revision that was current before the current one.
                nullable: true
                properties:
                  config:
                    description: The revision's config. A history entry omits a config that another field of the status already has.
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                  filesManifest:
                    description: The digest of the OCI manifest to which the files' reference resolved.
                    nullable: true
                    type: string
                  filesTag:
                    description: The tag that the files' `semver` chose.
                    nullable: true
                    type: string
                  manifest:
                    description: The digest of the OCI manifest to which the image reference resolved.
                    nullable: true
                    type: string
                  plugin:
                    description: Where to get the module again.
                    properties:
                      configMap:
                        description: A key of a ConfigMap in the host's namespace. The module may be gzipped.
                        nullable: true
                        properties:
                          key:
                            default: plugin.wasm
                            description: The key in the ConfigMap's binaryData.
                            type: string
                          name:
                            description: The ConfigMap's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      file:
                        description: A file below the host's --plugin-dir.
                        nullable: true
                        properties:
                          path:
                            description: The path, relative to --plugin-dir.
                            minLength: 1
                            type: string
                        required:
                        - path
                        type: object
                      files:
                        description: Files, such as a published Helm chart, that the host packs with the module, as `oarlock pack` would.
                        nullable: true
                        properties:
                          inline:
                            additionalProperties:
                              maxLength: 16384
                              type: string
                            description: |-
                              The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
                              a file of the same path.
                            maxProperties: 16
                            type: object
                          oci:
                            description: A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
                            nullable: true
                            properties:
                              image:
                                description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                                maxLength: 1024
                                minLength: 1
                                type: string
                              pollInterval:
                                description: |-
                                  How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                                  unset, the host resolves the tag once for each change of the spec.
                                nullable: true
                                pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                                type: string
                              publicKeys:
                                description: Require a cosign signature by one of these PEM public keys.
                                items:
                                  type: string
                                type: array
                              pullSecretRef:
                                description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                                nullable: true
                                properties:
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - name
                                type: object
                              semver:
                                description: |-
                                  Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                                  host moves to a lower version only when `image` or `semver` changes.
                                maxLength: 512
                                minLength: 1
                                nullable: true
                                type: string
                            required:
                            - image
                            type: object
                        type: object
                      namespace:
                        description: "Internal: the team's namespace, if the ConfigMap and the pull secrets are there and not in the host's."
                        nullable: true
                        type: string
                      oci:
                        description: An artifact in an OCI registry.
                        nullable: true
                        properties:
                          image:
                            description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          pollInterval:
                            description: |-
                              How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                              unset, the host resolves the tag once for each change of the spec.
                            nullable: true
                            pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                            type: string
                          publicKeys:
                            description: Require a cosign signature by one of these PEM public keys.
                            items:
                              type: string
                            type: array
                          pullSecretRef:
                            description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                            nullable: true
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          semver:
                            description: |-
                              Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                              host moves to a lower version only when `image` or `semver` changes.
                            maxLength: 512
                            minLength: 1
                            nullable: true
                            type: string
                        required:
                        - image
                        type: object
                      sha256:
                        description: |-
                          If set, the host refuses a module that does not have this SHA-256 after unzipping, and after packing it with
                          `files`.
                        nullable: true
                        pattern: ^[0-9a-f]{64}$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of oci, configMap and file
                      rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                  resolvedFor:
                    description: The generation of the spec for which the references were resolved.
                    format: int64
                    nullable: true
                    type: integer
                  revision:
                    description: Identifies the module together with its config.
                    type: string
                  sha256:
                    description: The module's digest.
                    type: string
                  tag:
                    description: The tag that the module's `semver` chose.
                    nullable: true
                    type: string
                  version:
                    description: The version that the plugin gives itself.
                    type: string
                required:
                - plugin
                - revision
                - sha256
                type: object
              rollout:
                description: The latest rollout.
                nullable: true
                properties:
                  approved:
                    description: Whether a person has approved what the rehearsal found.
                    type: boolean
                  awaitsApproval:
                    description: Whether the step has passed and the next step is waiting for approval.
                    type: boolean
                  awaitsDryRuns:
                    description: Whether an outage has kept the dry runs from being made. The host goes on trying while the rollout is held.
                    type: boolean
                  canaries:
                    description: "Internal: hashes of the parents that were chosen as canaries."
                    type: string
                  create:
                    default: 0
                    description: The number of children that the candidate would create.
                    format: int64
                    type: integer
                  delete:
                    default: 0
                    description: The number of children that the candidate would delete or recreate.
                    format: int64
                    type: integer
                  deletes:
                    description: "Internal: hashes of the objects that the candidate would delete or recreate, or \"*\" for any object."
                    type: string
                  editedParents:
                    description: The number of parents whose own labels, annotations, finalizers or status the candidate would change.
                    format: int64
                    type: integer
                  eligible:
                    description: "Internal: hashes of the parents from which the host chooses the canary."
                    type: string
                  emptySteps:
                    description: How many steps selected no parent when the revision was rehearsed.
                    format: int64
                    type: integer
                  exempt:
                    description: "Internal: hashes of the parents that cannot fail a step, such as those that were already not ready."
                    type: string
                  failed:
                    default: 0
                    description: The number of parents that work today and would fail on the candidate.
                    format: int64
                    type: integer
                  message:
                    description: Why the rollout is held or was rolled back, or what its step is waiting for.
                    type: string
                  parents:
                    default: 0
                    description: The number of parents that were rehearsed.
                    format: int64
                    type: integer
                  percent:
                    default: 0
                    description: The percentage of all parents that have been moved to the candidate.
                    format: int64
                    type: integer
                  phase:
                    default: Rehearsing
                    description: The phase of the rollout.
                    enum:
                    - Rehearsing
                    - Held
                    - Progressing
                    - Complete
                    - RolledBack
                    type: string
                  readySince:
                    description: "During a soak: the time since which all of the step's parents have been ready."
                    nullable: true
                    type: string
                  rehearsedFor:
                    description: The generation of the spec that was rehearsed.
                    format: int64
                    nullable: true
                    type: integer
                  representatives:
                    description: "Internal: hashes of parents that between them have every kind of change. The first default step moves those."
                    type: string
                  restart:
                    description: The number of workloads whose Pods the candidate would restart.
                    format: int64
                    type: integer
                  samples:
                    description: Examples of the failures and deletions that the rehearsal found, and of the changes that it could not try.
                    items:
                      type: string
                    type: array
                  selected:
                    description: |-
                      The steps with a selector or a canary that have begun. The parents that those steps selected are on the
                      candidate too.
                    items:
                      properties:
                        approval:
                          description: With Manual, the host holds the rollout before this step, until it is approved.
                          enum:
                          - Auto
                          - Manual
                          type: string
                        canary:
                          description: Move only one parent. The host picks a ready parent that the revision changes.
                          type: boolean
                        namespaceSelector:
                          description: Only parents in namespaces with these labels.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    description: The label's key.
                                    type: string
                                  operator:
                                    description: How the label must relate to the values.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values for the operators In and NotIn.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must have these values.
                              type: object
                          type: object
                        percent:
                          description: Only this share of the parents, chosen by a hash of their UIDs.
                          format: int64
                          maximum: 100.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        selector:
                          description: Only parents with these labels.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    description: The label's key.
                                    type: string
                                  operator:
                                    description: How the label must relate to the values.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values for the operators In and NotIn.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must have these values.
                              type: object
                          type: object
                        soak:
                          description: How long the moved parents must stay ready before the step passes. The soak replaces minReady for this step.
                          nullable: true
                          pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                          type: string
                      type: object
                    type: array
                  spentApproval:
                    description: The last approval that was used, in a status of format 1 or 2. The host moves it to status.holds.
                    nullable: true
                    type: string
                  step:
                    description: The step that is under way.
                    nullable: true
                    properties:
                      approval:
                        description: With Manual, the host holds the rollout before this step, until it is approved.
                        enum:
                        - Auto
                        - Manual
                        type: string
                      canary:
                        description: Move only one parent. The host picks a ready parent that the revision changes.
                        type: boolean
                      namespaceSelector:
                        description: Only parents in namespaces with these labels.
                        properties:
                          matchExpressions:
                            description: Requirements that must all hold.
                            items:
                              properties:
                                key:
                                  description: The label's key.
                                  type: string
                                operator:
                                  description: How the label must relate to the values.
                                  enum:
                                  - In
                                  - NotIn
                                  - Exists
                                  - DoesNotExist
                                  type: string
                                values:
                                  description: The values for the operators In and NotIn.
                                  items:
                                    type: string
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                            type: array
                          matchLabels:
                            additionalProperties:
                              type: string
                            description: Labels that must have these values.
                            type: object
                        type: object
                      percent:
                        description: Only this share of the parents, chosen by a hash of their UIDs.
                        format: int64
                        maximum: 100.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      selector:
                        description: Only parents with these labels.
                        properties:
                          matchExpressions:
                            description: Requirements that must all hold.
                            items:
                              properties:
                                key:
                                  description: The label's key.
                                  type: string
                                operator:
                                  description: How the label must relate to the values.
                                  enum:
                                  - In
                                  - NotIn
                                  - Exists
                                  - DoesNotExist
                                  type: string
                                values:
                                  description: The values for the operators In and NotIn.
                                  items:
                                    type: string
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                            type: array
                          matchLabels:
                            additionalProperties:
                              type: string
                            description: Labels that must have these values.
                            type: object
                        type: object
                      soak:
                        description: How long the moved parents must stay ready before the step passes. The soak replaces minReady for this step.
                        nullable: true
                        pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                        type: string
                    type: object
                  stepStarted:
                    description: When the step began.
                    nullable: true
                    type: string
                  untried:
                    description: The number of changes that could not be tried in a dry run. The API server may yet refuse those.
                    format: int64
                    type: integer
                  update:
                    default: 0
                    description: The number of children that the candidate would update in place.
                    format: int64
                    type: integer
                type: object
              shard:
                description: The shard that serves the WasmController.
                nullable: true
                type: string
              unready:
                description: |-
                  For a decorator, which does not write its parents' status, and for a delegated controller: the parents that are not ready, in up to 10
                  groups by reason.
                items:
                  properties:
                    count:
                      default: 0
                      description: The number of parents that have this reason.
                      format: int64
                      type: integer
                    parents:
                      default: []
                      description: Up to 5 of the parents in this group.
                      items:
                        properties:
                          message:
                            default: ""
                            description: A human-readable explanation.
                            type: string
                          name:
                            default: ""
                            description: The parent's name.
                            type: string
                          namespace:
                            description: The parent's namespace. Absent if the parent is cluster-scoped.
                            type: string
                          since:
                            description: The time since which the parent has not been ready. Only the output of `oarlock status` has this field.
                            nullable: true
                            type: string
                        type: object
                      type: array
                    reason:
                      default: ""
                      description: Why the parents in this group are not ready.
                      type: string
                    stalled:
                      default: false
                      description: Whether the parents in this group are stalled.
                      type: boolean
                  type: object
                type: array
            type: object
        required:
        - spec
        title: WasmRollout
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: wasmpreviews.oarlock.dev
spec:
  group: oarlock.dev
  names:
    categories:
    - oarlock
    kind: WasmPreview
    plural: wasmpreviews
    singular: wasmpreview
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.controller
      name: Controller
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Has the host rehearse a module, once, for a WasmController that is delegated to this namespace. The host deletes it after an hour.
        properties:
          spec:
            description: The module and the config to rehearse.
            properties:
              at:
                description: Rehearse as if this were the time, such as 2026-01-01T00:00:00Z.
                nullable: true
                type: string
              code:
                description: The SHA-256 of the current revision's code, such as helm.wasm, which then need not be sent.
                nullable: true
                pattern: ^[0-9a-f]{64}$
                type: string
              config:
                description: The plugin's own settings. The default is the WasmRollout's config.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              controller:
                description: The WasmController's name.
                maxLength: 63
                minLength: 1
                type: string
              files:
                description: Files that the host packs with module or code.
                nullable: true
                properties:
                  inline:
                    additionalProperties:
                      maxLength: 16384
                      type: string
                    description: |-
                      The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
                      a file of the same path.
                    maxProperties: 16
                    type: object
                  oci:
                    description: A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
                    nullable: true
                    properties:
                      image:
                        description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                        maxLength: 1024
                        minLength: 1
                        type: string
                      pollInterval:
                        description: |-
                          How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                          unset, the host resolves the tag once for each change of the spec.
                        nullable: true
                        pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                        type: string
                      publicKeys:
                        description: Require a cosign signature by one of these PEM public keys.
                        items:
                          type: string
                        type: array
                      pullSecretRef:
                        description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                        nullable: true
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      semver:
                        description: |-
                          Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                          host moves to a lower version only when `image` or `semver` changes.
                        maxLength: 512
                        minLength: 1
                        nullable: true
                        type: string
                    required:
                    - image
                    type: object
                type: object
              module:
                description: The module itself, gzipped and in base64. With code, only the files of a pack.
                maxLength: 1048576
                nullable: true
                type: string
              plugin:
                description: Where the module comes from. If neither this nor module nor code is set, it is the one that the WasmRollout asks for.
                nullable: true
                properties:
                  configMap:
                    description: A key of a ConfigMap in this namespace. It needs sha256.
                    nullable: true
                    properties:
                      key:
                        default: plugin.wasm
                        description: The key in the ConfigMap's binaryData.
                        type: string
                      name:
                        description: The ConfigMap's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  files:
                    description: Files, such as a published Helm chart, that the host packs with the module.
                    nullable: true
                    properties:
                      inline:
                        additionalProperties:
                          maxLength: 16384
                          type: string
                        description: |-
                          The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
                          a file of the same path.
                        maxProperties: 16
                        type: object
                      oci:
                        description: A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
                        nullable: true
                        properties:
                          image:
                            description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          pollInterval:
                            description: |-
                              How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                              unset, the host resolves the tag once for each change of the spec.
                            nullable: true
                            pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                            type: string
                          publicKeys:
                            description: Require a cosign signature by one of these PEM public keys.
                            items:
                              type: string
                            type: array
                          pullSecretRef:
                            description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                            nullable: true
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          semver:
                            description: |-
                              Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                              host moves to a lower version only when `image` or `semver` changes.
                            maxLength: 512
                            minLength: 1
                            nullable: true
                            type: string
                        required:
                        - image
                        type: object
                    type: object
                  oci:
                    description: An artifact in an OCI registry. The WasmController's publicKeys replace any that are given here.
                    nullable: true
                    properties:
                      image:
                        description: A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
                        maxLength: 1024
                        minLength: 1
                        type: string
                      pollInterval:
                        description: |-
                          How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
                          unset, the host resolves the tag once for each change of the spec.
                        nullable: true
                        pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                        type: string
                      publicKeys:
                        description: Require a cosign signature by one of these PEM public keys.
                        items:
                          type: string
                        type: array
                      pullSecretRef:
                        description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
                        nullable: true
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      semver:
                        description: |-
                          Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
                          host moves to a lower version only when `image` or `semver` changes.
                        maxLength: 512
                        minLength: 1
                        nullable: true
                        type: string
                    required:
                    - image
                    type: object
                  sha256:
                    description: The SHA-256 that the module must have. Alone, it names a module in status.history.
                    nullable: true
                    pattern: ^[0-9a-f]{64}$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of oci and configMap, or only sha256
                  rule: has(self.oci) != has(self.configMap) || !has(self.oci) && !has(self.files) && has(self.sha256)
            required:
            - controller
            type: object
          status:
            description: The result.
            nullable: true
            properties:
              hasChanges:
                description: Whether anything would change.
                type: boolean
              message:
                description: The verdict, or why there is none.
                type: string
              page:
                description: "Internal: the lines that `oarlock diff` prints."
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
              phase:
                default: Queued
                description: How far the host has come. UnknownCode is a failure, for a spec.code that is not the current revision's.
                enum:
                - Queued
                - Rehearsing
                - Complete
                - Failed
                - UnknownCode
                type: string
              report:
                description: What `oarlock diff -o json` prints.
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
            type: object
        required:
        - spec
        title: WasmPreview
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: anchors.oarlock.dev
spec:
  group: oarlock.dev
  names:
    kind: Anchor
    plural: anchors
    singular: anchor
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Made by the host for a parent that owns nothing else, so that the host can tell whether the parent was deleted with --cascade=orphan.
        properties:
          spec:
            description: It has no fields.
            type: object
        required:
        - spec
        title: Anchor
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: externals.oarlock.dev
spec:
  group: oarlock.dev
  names:
    kind: External
    plural: externals
    singular: external
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.endpoint
      name: Endpoint
      type: string
    - jsonPath: .spec.name
      name: External
      type: string
    - jsonPath: .metadata.annotations.oarlock\.dev/parent
      name: Parent
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The host's record of something outside the cluster that a parent owns. Deleting the record makes the host forget the thing, and leaves the thing as it is.
        properties:
          spec:
            description: What the host knows about the external.
            properties:
              delete:
                description: The request that deletes the external.
                nullable: true
                properties:
                  body:
                    description: The body, in base64.
                    type: string
                  headers:
                    description: The headers that the plugin has set.
                    items:
                      properties:
                        name:
                          description: The header's name, in lower case.
                          type: string
                        value:
                          description: The header's value.
                          type: string
                      required:
                      - name
                      - value
                      type: object
                    type: array
                  method:
                    description: The request's method.
                    enum:
                    - GET
                    - PUT
                    - POST
                    - PATCH
                    - DELETE
                    type: string
                  path:
                    description: The path and the query, which follow the endpoint's URL.
                    type: string
                required:
                - method
                - path
                type: object
              endpoint:
                description: The endpoint's name.
                type: string
              lookup:
                description: How to find the value for {id} in the delete's path.
                nullable: true
                properties:
                  fields:
                    description: The fields by which the external is known in the list, as JSON.
                    type: string
                  id:
                    description: A JSON Pointer to the id in an item.
                    type: string
                  items:
                    default: ""
                    description: A JSON Pointer to the list in that reply.
                    type: string
                  path:
                    description: The path that answers a GET with a JSON list.
                    type: string
                required:
                - fields
                - id
                - path
                type: object
              name:
                description: The name that the plugin gives the external.
                type: string
              reply:
                description: The reply to the last write, if that succeeded.
                nullable: true
                properties:
                  plain:
                    description: The JSON, if it is known to hold no secret.
                    nullable: true
                    type: string
                  sealed:
                    description: The JSON, encrypted with the key in the Secret oarlock-records.
                    nullable: true
                    type: string
                type: object
              unconfirmed:
                description: The last write, until the plugin asks for no more.
                nullable: true
                properties:
                  digest:
                    default: ""
                    description: A digest of the request.
                    type: string
                  generation:
                    default: 0
                    description: The generation of the parent at that time.
                    format: int64
                    type: integer
                  isNew:
                    description: Whether the external has been created, and the plugin has not been content with it since.
                    type: boolean
                  successes:
                    default: 0
                    description: How many writes have succeeded for that generation.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  time:
                    default: ""
                    description: When the host decided to send the request.
                    type: string
                type: object
              url:
                default: ""
                description: The endpoint's URL, or its sameAs, when the record was made.
                type: string
              wholeDelete:
                description: The same with its headers and its body, if it has any. They may hold a secret.
                nullable: true
                properties:
                  plain:
                    description: The JSON, if it is known to hold no secret.
                    nullable: true
                    type: string
                  sealed:
                    description: The JSON, encrypted with the key in the Secret oarlock-records.
                    nullable: true
                    type: string
                type: object
            required:
            - endpoint
            - name
            type: object
        required:
        - spec
        title: ExternalRecord
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: patches.oarlock.dev
spec:
  group: oarlock.dev
  names:
    kind: Patch
    plural: patches
    singular: patch
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.kind
      name: Kind
      type: string
    - jsonPath: .spec.name
      name: Target
      type: string
    - jsonPath: .metadata.annotations.oarlock\.dev/parent
      name: Parent
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The host's record of the fields that a parent sets on someone else's object. Deleting the record makes the host forget what the fields held before.
        properties:
          spec:
            description: What the host knows about the patch.
            properties:
              apiVersion:
                description: The group and version of the patched object.
                type: string
              fields:
                description: Each field, with its value and what it held before.
                properties:
                  plain:
                    description: The JSON, if it is known to hold no secret.
                    nullable: true
                    type: string
                  sealed:
                    description: The JSON, encrypted with the key in the Secret oarlock-records.
                    nullable: true
                    type: string
                type: object
              kind:
                description: The patched object's kind.
                type: string
              name:
                description: The patched object's name.
                type: string
              namespace:
                description: The patched object's namespace.
                type: string
              uid:
                description: The patched object's UID.
                type: string
            required:
            - apiVersion
            - fields
            - kind
            - name
            - uid
            type: object
        required:
        - spec
        title: PatchRecord
        type: object
    served: true
    storage: true
