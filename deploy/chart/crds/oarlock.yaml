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
            description: Which plugin runs, for which parents, and what it is granted.
            properties:
              children:
                description: The objects that the plugin may have the host write.
                items:
                  properties:
                    adoption:
                      description: "Uncontrolled: take over an existing object that has no controller. The default is Never."
                      enum:
                      - Never
                      - Uncontrolled
                      type: string
                    apiVersion:
                      description: The group, and the version in which the plugin is shown these children.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    ignoreFields:
                      description: |-
                        JSON Pointers to fields that are set when a child is created, and then left to others. * stands for
                        any index or key.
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
                      description: Globs. The default is every name.
                      items:
                        type: string
                      type: array
                    namespaces:
                      description: |-
                        Globs. The default is ".": the parent's namespace, the parent itself if it is a Namespace, and
                        Namespaces that are its children. kube-* and the host's namespace must be named literally.
                      items:
                        type: string
                      type: array
                    prune:
                      description: |-
                        Confirm: a child that an answer leaves out, or recreates, is deleted only on a person's word. That
                        is the default for PersistentVolumeClaim, PersistentVolume, VolumeSnapshot, Namespace and
                        CustomResourceDefinition. For other kinds it is Auto.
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
                  - message: Namespace children need names, and only spec.takeOver can take one that exists
                    rule: self.apiVersion != 'v1' || self.kind != 'Namespace' || (has(self.names) && size(self.names) > 0 && (!has(self.adoption) || self.adoption == 'Never'))
                maxItems: 128
                type: array
              config:
                description: The plugin's own settings, checked against its configSchema.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              limits:
                default:
                  children: 2000
                  memory: 128Mi
                  output: 16Mi
                  timeout: 2s
                description: What one call may use.
                properties:
                  children:
                    default: 2000
                    description: The number of children in one answer.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  memory:
                    default: 128Mi
                    description: All of the plugin's memories and tables together.
                    pattern: ^[1-9][0-9]{0,9}(Ki|Mi|Gi|k|M|G)?$
                    type: string
                  output:
                    default: 16Mi
                    description: Everything that the plugin hands to the host.
                    pattern: ^[1-9][0-9]{0,9}(Ki|Mi|Gi|k|M|G)?$
                    type: string
                  timeout:
                    default: 2s
                    description: CPU time, so a busy neighbour cannot cause a timeout.
                    pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                    type: string
                type: object
              parent:
                description: The objects that the plugin is asked about.
                properties:
                  allowAnnotations:
                    description: Globs for the annotation keys that the plugin may set on a parent.
                    items:
                      type: string
                    type: array
                  allowConditions:
                    description: The types of the conditions that a decorator may set on a parent. Nobody else should set them.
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
                              description: For In and NotIn.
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
                      Whether the host updates the kind's CRD from the plugin's, in step with each rollout. It never
                      changes the CRD's group, names or scope.
                    nullable: true
                    type: boolean
                  role:
                    default: Own
                    description: |-
                      Own: the host writes the parent's status. Decorate: the kind is someone else's, and the
                      host reports by events. Immutable.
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
                              description: For In and NotIn.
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
                    description: "Only parents in these namespaces. Empty: all."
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
              plugin:
                description: Where the module comes from.
                properties:
                  configMap:
                    description: A key of a ConfigMap in the host's namespace. The module may be gzipped.
                    nullable: true
                    properties:
                      key:
                        default: plugin.wasm
                        description: The key in its binaryData.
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
                  oci:
                    description: An artifact in an OCI registry.
                    nullable: true
                    properties:
                      image:
                        description: A reference by tag or by digest, such as registry.example/webapp:stable.
                        maxLength: 1024
                        minLength: 1
                        type: string
                      pollInterval:
                        description: "Follow the tag, looking this often. Absent: resolve it once for each change of the spec."
                        nullable: true
                        pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                        type: string
                      publicKeys:
                        description: Require a cosign signature by one of these PEM public keys.
                        items:
                          type: string
                        type: array
                      pullSecretRef:
                        description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace.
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
                    required:
                    - image
                    type: object
                  sha256:
                    description: Refuse any module that does not have this SHA-256, taken after unzipping.
                    nullable: true
                    pattern: ^[0-9a-f]{64}$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of oci, configMap and file
                  rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
              reads:
                description: The objects that the plugin may read.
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
                      description: Globs. The default is every name.
                      items:
                        type: string
                      type: array
                    namespaces:
                      description: Globs, as for children.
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
                                description: For In and NotIn.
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
                description: How often children are applied again, changed or not. Create-only and kept ones are not.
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
                description: How a new revision reaches the parents.
                properties:
                  allowPins:
                    default: false
                    description: Whether the annotation oarlock.dev/revision keeps a parent on a revision of the history.
                    type: boolean
                  approval:
                    default: Auto
                    description: "Manual: hold every revision until it is approved."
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
                    description: How long a container must stay up after a step has restarted it, or after it has crashed.
                    pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                    type: string
                  onFailure:
                    default: RollBack
                    description: What follows when a step stalls a parent, crashes its Pods or times out. Hold moves no parent back.
                    enum:
                    - RollBack
                    - Hold
                    type: string
                  stepTimeout:
                    default: 10m
                    description: How long a parent may take to become ready on a new revision before its step has failed.
                    pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                    type: string
                  steps:
                    description: |-
                      Each step adds parents to those of the steps before it. After the last come all the others. Without
                      this field the steps are a canary, 10% and 50%. An empty list moves all parents at once.
                    items:
                      properties:
                        approval:
                          description: "Manual: hold the rollout before this step, until it is approved."
                          enum:
                          - Auto
                          - Manual
                          type: string
                        canary:
                          description: Only one parent, which the host chooses among those that are ready and that the revision changes.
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
                                    description: For In and NotIn.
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
                                    description: For In and NotIn.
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
                          description: How long the candidate's parents must stay ready before the step has passed. It replaces minReady.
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
                  The service account, in the host's namespace, that every request for this controller
                  impersonates. The default is controller-NAME.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              suspend:
                default: false
                description: Load and rehearse the plugin, but write to no parent or child.
                type: boolean
              takeOver:
                description: The stopped controller whose children this one may take over.
                properties:
                  fieldManagers:
                    description: |-
                      The old controller's field managers. An object that one of them has written is taken over if
                      it has no controller, or the parent is its controller. Their fields become the host's.
                    items:
                      maxLength: 128
                      minLength: 1
                      type: string
                    maxItems: 16
                    type: array
                  finalizers:
                    description: The old controller's finalizers. They are removed from parents and from their children.
                    items:
                      maxLength: 317
                      minLength: 1
                      type: string
                    maxItems: 16
                    type: array
                  owners:
                    description: |-
                      Kinds, each as KIND.GROUP. An object whose controller is of such a kind is taken over, and
                      loses its ownerReferences to these kinds.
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
            description: What the host has made of the spec.
            nullable: true
            properties:
              attempts:
                description: The revisions that have been tried since the current one. A parent stays on one that has run a once child for it.
                items:
                  description: A revision that has reached some parents, and has not completed.
                  properties:
                    revision:
                      default: ""
                      description: The revision.
                      type: string
                    started:
                      default: ""
                      description: When its first step began.
                      type: string
                  type: object
                type: array
              behind:
                description: The parents that have yet to meet the current revision.
                items:
                  description: Parents that a completed rollout did not reach, such as paused ones.
                  properties:
                    outside:
                      description: If set, also every parent outside these namespaces, which were the only ones watched.
                      items:
                        type: string
                      type: array
                    parents:
                      description: The parents, as eight hex digits of a hash each.
                      type: string
                    revision:
                      default: ""
                      description: The revision that last served them.
                      type: string
                  type: object
                type: array
              candidate:
                description: The revision that is being rolled out, or that was rolled back.
                nullable: true
                properties:
                  config:
                    description: The config that it runs with.
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                  manifest:
                    description: The digest of the OCI manifest that the image stood for.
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
                            description: The key in its binaryData.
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
                      oci:
                        description: An artifact in an OCI registry.
                        nullable: true
                        properties:
                          image:
                            description: A reference by tag or by digest, such as registry.example/webapp:stable.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          pollInterval:
                            description: "Follow the tag, looking this often. Absent: resolve it once for each change of the spec."
                            nullable: true
                            pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                            type: string
                          publicKeys:
                            description: Require a cosign signature by one of these PEM public keys.
                            items:
                              type: string
                            type: array
                          pullSecretRef:
                            description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace.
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
                        required:
                        - image
                        type: object
                      sha256:
                        description: Refuse any module that does not have this SHA-256, taken after unzipping.
                        nullable: true
                        pattern: ^[0-9a-f]{64}$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of oci, configMap and file
                      rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                  resolvedFor:
                    description: The generation of the spec for which that was looked up.
                    format: int64
                    nullable: true
                    type: integer
                  revision:
                    description: Identifies the module together with its config.
                    type: string
                  sha256:
                    description: The module's digest.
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
                description: The granted kinds, and retired ones that still have children.
                items:
                  properties:
                    adoption:
                      description: "Uncontrolled: take over an existing object that has no controller. The default is Never."
                      enum:
                      - Never
                      - Uncontrolled
                      type: string
                    apiVersion:
                      description: The group, and the version in which the plugin is shown these children.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    ignoreFields:
                      description: |-
                        JSON Pointers to fields that are set when a child is created, and then left to others. * stands for
                        any index or key.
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
                      description: Globs. The default is every name.
                      items:
                        type: string
                      type: array
                    namespaces:
                      description: |-
                        Globs. The default is ".": the parent's namespace, the parent itself if it is a Namespace, and
                        Namespaces that are its children. kube-* and the host's namespace must be named literally.
                      items:
                        type: string
                      type: array
                    prune:
                      description: |-
                        Confirm: a child that an answer leaves out, or recreates, is deleted only on a person's word. That
                        is the default for PersistentVolumeClaim, PersistentVolume, VolumeSnapshot, Namespace and
                        CustomResourceDefinition. For other kinds it is Auto.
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
                  - message: Namespace children need names, and only spec.takeOver can take one that exists
                    rule: self.apiVersion != 'v1' || self.kind != 'Namespace' || (has(self.names) && size(self.names) > 0 && (!has(self.adoption) || self.adoption == 'Never'))
                type: array
              conditions:
                description: "Ready: the spec's revision is the one that serves. Reconciling and Stalled appear when true."
                items:
                  properties:
                    lastTransitionTime:
                      default: ""
                      description: When the status last changed.
                      type: string
                    message:
                      default: ""
                      description: The cause, for people.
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
                description: The state of the parent kind's CRD, if the host manages it.
                properties:
                  converter:
                    description: The revision that converts parents between the CRD's versions.
                    nullable: true
                    properties:
                      config:
                        description: The config that it runs with.
                        type: object
                        x-kubernetes-map-type: atomic
                        x-kubernetes-preserve-unknown-fields: true
                      manifest:
                        description: The digest of the OCI manifest that the image stood for.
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
                                description: The key in its binaryData.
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
                          oci:
                            description: An artifact in an OCI registry.
                            nullable: true
                            properties:
                              image:
                                description: A reference by tag or by digest, such as registry.example/webapp:stable.
                                maxLength: 1024
                                minLength: 1
                                type: string
                              pollInterval:
                                description: "Follow the tag, looking this often. Absent: resolve it once for each change of the spec."
                                nullable: true
                                pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                                type: string
                              publicKeys:
                                description: Require a cosign signature by one of these PEM public keys.
                                items:
                                  type: string
                                type: array
                              pullSecretRef:
                                description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace.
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
                            required:
                            - image
                            type: object
                          sha256:
                            description: Refuse any module that does not have this SHA-256, taken after unzipping.
                            nullable: true
                            pattern: ^[0-9a-f]{64}$
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of oci, configMap and file
                          rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                      resolvedFor:
                        description: The generation of the spec for which that was looked up.
                        format: int64
                        nullable: true
                        type: integer
                      revision:
                        description: Identifies the module together with its config.
                        type: string
                      sha256:
                        description: The module's digest.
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
                    description: The CRD has yet to get the current revision's defaults, validation and storage version.
                    type: boolean
                  widened:
                    description: The CRD's validation has been widened for a candidate.
                    type: boolean
                type: object
              current:
                description: The revision that serves.
                nullable: true
                properties:
                  config:
                    description: The config that it runs with.
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                  manifest:
                    description: The digest of the OCI manifest that the image stood for.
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
                            description: The key in its binaryData.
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
                      oci:
                        description: An artifact in an OCI registry.
                        nullable: true
                        properties:
                          image:
                            description: A reference by tag or by digest, such as registry.example/webapp:stable.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          pollInterval:
                            description: "Follow the tag, looking this often. Absent: resolve it once for each change of the spec."
                            nullable: true
                            pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                            type: string
                          publicKeys:
                            description: Require a cosign signature by one of these PEM public keys.
                            items:
                              type: string
                            type: array
                          pullSecretRef:
                            description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace.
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
                        required:
                        - image
                        type: object
                      sha256:
                        description: Refuse any module that does not have this SHA-256, taken after unzipping.
                        nullable: true
                        pattern: ^[0-9a-f]{64}$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of oci, configMap and file
                      rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                  resolvedFor:
                    description: The generation of the spec for which that was looked up.
                    format: int64
                    nullable: true
                    type: integer
                  revision:
                    description: Identifies the module together with its config.
                    type: string
                  sha256:
                    description: The module's digest.
                    type: string
                  version:
                    description: The version that the plugin gives itself.
                    type: string
                required:
                - plugin
                - revision
                - sha256
                type: object
              history:
                description: The latest rollouts, oldest first.
                items:
                  properties:
                    config:
                      description: The config that it runs with.
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                    ended:
                      description: When the rollout ended.
                      nullable: true
                      type: string
                    manifest:
                      description: The digest of the OCI manifest that the image stood for.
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
                      description: How many parents are pinned to it.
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
                              description: The key in its binaryData.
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
                        oci:
                          description: An artifact in an OCI registry.
                          nullable: true
                          properties:
                            image:
                              description: A reference by tag or by digest, such as registry.example/webapp:stable.
                              maxLength: 1024
                              minLength: 1
                              type: string
                            pollInterval:
                              description: "Follow the tag, looking this often. Absent: resolve it once for each change of the spec."
                              nullable: true
                              pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                              type: string
                            publicKeys:
                              description: Require a cosign signature by one of these PEM public keys.
                              items:
                                type: string
                              type: array
                            pullSecretRef:
                              description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace.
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
                          required:
                          - image
                          type: object
                        sha256:
                          description: Refuse any module that does not have this SHA-256, taken after unzipping.
                          nullable: true
                          pattern: ^[0-9a-f]{64}$
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of oci, configMap and file
                        rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                    requestedBy:
                      description: The field manager that put it in the spec. Absent if only its file, ConfigMap or tag changed.
                      nullable: true
                      type: string
                    resolvedFor:
                      description: The generation of the spec for which that was looked up.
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
                description: The holds of its rollouts, and the approval that the present one waits for.
                properties:
                  approval:
                    description: "While a rollout is held: the value of the annotation oarlock.dev/approve that releases it."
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
              parentNamespaces:
                description: Where parents may carry this controller's finalizer. "*" is every namespace.
                items:
                  type: string
                type: array
              parents:
                description: How the parents are doing.
                nullable: true
                properties:
                  ready:
                    description: Those that are ready.
                    format: int64
                    type: integer
                  stalled:
                    description: Those that need a person.
                    format: int64
                    type: integer
                  total:
                    description: The parents that this controller serves.
                    format: int64
                    type: integer
                required:
                - ready
                - stalled
                - total
                type: object
              previous:
                description: The revision that served before the current one.
                nullable: true
                properties:
                  config:
                    description: The config that it runs with.
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                  manifest:
                    description: The digest of the OCI manifest that the image stood for.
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
                            description: The key in its binaryData.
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
                      oci:
                        description: An artifact in an OCI registry.
                        nullable: true
                        properties:
                          image:
                            description: A reference by tag or by digest, such as registry.example/webapp:stable.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          pollInterval:
                            description: "Follow the tag, looking this often. Absent: resolve it once for each change of the spec."
                            nullable: true
                            pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                            type: string
                          publicKeys:
                            description: Require a cosign signature by one of these PEM public keys.
                            items:
                              type: string
                            type: array
                          pullSecretRef:
                            description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace.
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
                        required:
                        - image
                        type: object
                      sha256:
                        description: Refuse any module that does not have this SHA-256, taken after unzipping.
                        nullable: true
                        pattern: ^[0-9a-f]{64}$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of oci, configMap and file
                      rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                  resolvedFor:
                    description: The generation of the spec for which that was looked up.
                    format: int64
                    nullable: true
                    type: integer
                  revision:
                    description: Identifies the module together with its config.
                    type: string
                  sha256:
                    description: The module's digest.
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
                    description: A person has approved what the rehearsal found.
                    type: boolean
                  awaitsApproval:
                    description: The step has passed, and the next one waits for approval.
                    type: boolean
                  canaries:
                    description: The parents that have been chosen as canaries, in the same form.
                    type: string
                  create:
                    default: 0
                    description: The children that the candidate would create.
                    format: int64
                    type: integer
                  delete:
                    default: 0
                    description: The children that it would delete or recreate.
                    format: int64
                    type: integer
                  deletes:
                    description: The objects that the rehearsal would delete or recreate, as eight hex digits of a hash each.
                    type: string
                  eligible:
                    description: Some parents that would make good canaries, as eight hex digits of a hash each.
                    type: string
                  emptySteps:
                    description: How many steps selected no parent when the revision was rehearsed.
                    format: int64
                    type: integer
                  exempt:
                    description: The parents that count for nothing in a step, as eight hex digits of a hash each.
                    type: string
                  failed:
                    default: 0
                    description: The parents that work today and would fail.
                    format: int64
                    type: integer
                  message:
                    description: Why it is held or was rolled back, or what its step waits for.
                    type: string
                  parents:
                    default: 0
                    description: The parents that were rehearsed.
                    format: int64
                    type: integer
                  percent:
                    default: 0
                    description: The share of all parents that the candidate serves.
                    format: int64
                    type: integer
                  phase:
                    default: Rehearsing
                    description: Where the rollout stands.
                    enum:
                    - Rehearsing
                    - Held
                    - Progressing
                    - Complete
                    - RolledBack
                    type: string
                  readySince:
                    description: Since when every parent of the step has been ready, while it soaks.
                    nullable: true
                    type: string
                  rehearsedFor:
                    description: The generation of the spec that was rehearsed.
                    format: int64
                    nullable: true
                    type: integer
                  samples:
                    description: A few of those failures and deletions.
                    items:
                      type: string
                    type: array
                  selected:
                    description: The steps with a selector or a canary that have begun. The candidate serves their parents too.
                    items:
                      properties:
                        approval:
                          description: "Manual: hold the rollout before this step, until it is approved."
                          enum:
                          - Auto
                          - Manual
                          type: string
                        canary:
                          description: Only one parent, which the host chooses among those that are ready and that the revision changes.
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
                                    description: For In and NotIn.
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
                                    description: For In and NotIn.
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
                          description: How long the candidate's parents must stay ready before the step has passed. It replaces minReady.
                          nullable: true
                          pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                          type: string
                      type: object
                    type: array
                  spentApproval:
                    description: Written only by hosts that had no status.holds. The host moves it there.
                    nullable: true
                    type: string
                  step:
                    description: The step that is under way.
                    nullable: true
                    properties:
                      approval:
                        description: "Manual: hold the rollout before this step, until it is approved."
                        enum:
                        - Auto
                        - Manual
                        type: string
                      canary:
                        description: Only one parent, which the host chooses among those that are ready and that the revision changes.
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
                                  description: For In and NotIn.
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
                                  description: For In and NotIn.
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
                        description: How long the candidate's parents must stay ready before the step has passed. It replaces minReady.
                        nullable: true
                        pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                        type: string
                    type: object
                  stepStarted:
                    description: When the step began.
                    nullable: true
                    type: string
                  update:
                    default: 0
                    description: The children that it would change in place.
                    format: int64
                    type: integer
                type: object
              unready:
                description: "For a decorator, whose parents have no status of its making: those that are not ready, by reason."
                items:
                  properties:
                    count:
                      default: 0
                      description: How many they are.
                      format: int64
                      type: integer
                    parents:
                      default: []
                      description: A few of them.
                      items:
                        properties:
                          message:
                            default: ""
                            description: The cause, for people.
                            type: string
                          name:
                            default: ""
                            description: Its name.
                            type: string
                          namespace:
                            description: Absent if it is cluster-scoped.
                            type: string
                          since:
                            description: Since when it has not been ready, if that is known.
                            nullable: true
                            type: string
                        type: object
                      type: array
                    reason:
                      default: ""
                      description: Why these parents are not ready.
                      type: string
                    stalled:
                      default: false
                      description: Whether they need a person.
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
            description: Which plugin judges which objects, and what follows from its verdict.
            properties:
              appliesTo:
                default:
                - Children
                description: |-
                  Children: what reconcile plugins return. Admission: all API requests. Audit: the objects that
                  exist, which are only reported.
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
                description: The time from the end of one audit to the start of the next. The default is 10m.
                nullable: true
                pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                type: string
              config:
                description: The plugin's own settings, checked against its configSchema.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              failurePolicy:
                default: Fail
                description: Whether an object is denied when the plugin fails or is not loaded.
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
                description: What one call may use.
                properties:
                  children:
                    default: 2000
                    description: The number of children in one answer.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  memory:
                    default: 128Mi
                    description: All of the plugin's memories and tables together.
                    pattern: ^[1-9][0-9]{0,9}(Ki|Mi|Gi|k|M|G)?$
                    type: string
                  output:
                    default: 16Mi
                    description: Everything that the plugin hands to the host.
                    pattern: ^[1-9][0-9]{0,9}(Ki|Mi|Gi|k|M|G)?$
                    type: string
                  timeout:
                    default: 2s
                    description: CPU time, so a busy neighbour cannot cause a timeout.
                    pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                    type: string
                type: object
              match:
                description: The objects that the plugin is asked about, as in an admission webhook.
                properties:
                  matchConditions:
                    description: Only API requests for which all of these hold. They do not apply to children or to an audit.
                    items:
                      properties:
                        expression:
                          description: CEL, over object, oldObject, request and authorizer, as in an admission webhook.
                          type: string
                        name:
                          description: Names the condition in errors.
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
                              description: For In and NotIn.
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
                    description: Only objects that have or had these labels.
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
                              description: For In and NotIn.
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
                  rules:
                    description: An object must match one of these.
                    items:
                      properties:
                        advisory:
                          description: |-
                            The plugin is asked about these objects in a call of its own, which can only warn. So neither its
                            failure nor the absence of a host denies them.
                          type: boolean
                        apiGroups:
                          description: "\"\" is the core group, and \"*\" is every group."
                          items:
                            type: string
                          minItems: 1
                          type: array
                        apiVersions:
                          default:
                          - "*"
                          description: The default is every version.
                          items:
                            type: string
                          minItems: 1
                          type: array
                        operations:
                          default:
                          - CREATE
                          - UPDATE
                          description: The default is CREATE and UPDATE.
                          items:
                            pattern: ^(CREATE|UPDATE|DELETE|CONNECT|\*)$
                            type: string
                          minItems: 1
                          type: array
                        resources:
                          description: Plural names such as pods or pods/ephemeralcontainers, or "*".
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
                description: "Warn: report violations, and neither deny nor change anything."
                enum:
                - Enforce
                - Warn
                type: string
              mutating:
                default: false
                description: Whether the plugin may replace the object.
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
                        description: The key in its binaryData.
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
                  oci:
                    description: An artifact in an OCI registry.
                    nullable: true
                    properties:
                      image:
                        description: A reference by tag or by digest, such as registry.example/webapp:stable.
                        maxLength: 1024
                        minLength: 1
                        type: string
                      pollInterval:
                        description: "Follow the tag, looking this often. Absent: resolve it once for each change of the spec."
                        nullable: true
                        pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                        type: string
                      publicKeys:
                        description: Require a cosign signature by one of these PEM public keys.
                        items:
                          type: string
                        type: array
                      pullSecretRef:
                        description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace.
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
                    required:
                    - image
                    type: object
                  sha256:
                    description: Refuse any module that does not have this SHA-256, taken after unzipping.
                    nullable: true
                    pattern: ^[0-9a-f]{64}$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of oci, configMap and file
                  rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
              reads:
                description: The objects that the plugin may read.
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
                      description: Globs. The default is every name.
                      items:
                        type: string
                      type: array
                    namespaces:
                      description: Globs, as for children.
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
                                description: For In and NotIn.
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
                    description: "Manual: hold every change until it is approved."
                    enum:
                    - Auto
                    - Manual
                    type: string
                  maxDenied:
                    default: 0
                    description: Hold a change that would deny more than this many parents and objects that pass today.
                    format: int64
                    minimum: 0.0
                    type: integer
                  rehearse:
                    description: With false, a change takes effect as soon as its revision has loaded. The default is true.
                    nullable: true
                    type: boolean
                type: object
              serviceAccountName:
                description: |-
                  The service account, in the host's namespace, that reads for this policy impersonate. The
                  default is policy-NAME.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
            required:
            - match
            - plugin
            type: object
          status:
            description: What the host has made of the spec.
            nullable: true
            properties:
              audit:
                description: The latest audit.
                nullable: true
                properties:
                  ended:
                    default: ""
                    description: When it ended.
                    type: string
                  failures:
                    default: 0
                    description: Those on which it gave no verdict.
                    format: int64
                    type: integer
                  message:
                    description: What could not be listed or reported.
                    type: string
                  objects:
                    default: 0
                    description: The objects that were judged.
                    format: int64
                    type: integer
                  observedGeneration:
                    description: The generation of the spec at the time.
                    format: int64
                    nullable: true
                    type: integer
                  revision:
                    default: ""
                    description: The revision that judged.
                    type: string
                  samples:
                    description: A few of those three, the violations first.
                    items:
                      type: string
                    type: array
                  violations:
                    default: 0
                    description: Those that the policy denies, whatever its mode.
                    format: int64
                    type: integer
                  warnings:
                    default: 0
                    description: Those that it only warns of, or would change.
                    format: int64
                    type: integer
                type: object
              candidate:
                description: The revision that is being rehearsed, or is held.
                nullable: true
                properties:
                  config:
                    description: The config that it runs with.
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                  manifest:
                    description: The digest of the OCI manifest that the image stood for.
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
                            description: The key in its binaryData.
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
                      oci:
                        description: An artifact in an OCI registry.
                        nullable: true
                        properties:
                          image:
                            description: A reference by tag or by digest, such as registry.example/webapp:stable.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          pollInterval:
                            description: "Follow the tag, looking this often. Absent: resolve it once for each change of the spec."
                            nullable: true
                            pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                            type: string
                          publicKeys:
                            description: Require a cosign signature by one of these PEM public keys.
                            items:
                              type: string
                            type: array
                          pullSecretRef:
                            description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace.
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
                        required:
                        - image
                        type: object
                      sha256:
                        description: Refuse any module that does not have this SHA-256, taken after unzipping.
                        nullable: true
                        pattern: ^[0-9a-f]{64}$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of oci, configMap and file
                      rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                  resolvedFor:
                    description: The generation of the spec for which that was looked up.
                    format: int64
                    nullable: true
                    type: integer
                  revision:
                    description: Identifies the module together with its config.
                    type: string
                  sha256:
                    description: The module's digest.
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
                description: "Ready: the spec's revision is the one that serves. Reconciling and Stalled appear when true."
                items:
                  properties:
                    lastTransitionTime:
                      default: ""
                      description: When the status last changed.
                      type: string
                    message:
                      default: ""
                      description: The cause, for people.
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
                description: The revision that serves.
                nullable: true
                properties:
                  config:
                    description: The config that it runs with.
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                  manifest:
                    description: The digest of the OCI manifest that the image stood for.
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
                            description: The key in its binaryData.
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
                      oci:
                        description: An artifact in an OCI registry.
                        nullable: true
                        properties:
                          image:
                            description: A reference by tag or by digest, such as registry.example/webapp:stable.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          pollInterval:
                            description: "Follow the tag, looking this often. Absent: resolve it once for each change of the spec."
                            nullable: true
                            pattern: ^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$
                            type: string
                          publicKeys:
                            description: Require a cosign signature by one of these PEM public keys.
                            items:
                              type: string
                            type: array
                          pullSecretRef:
                            description: A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace.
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
                        required:
                        - image
                        type: object
                      sha256:
                        description: Refuse any module that does not have this SHA-256, taken after unzipping.
                        nullable: true
                        pattern: ^[0-9a-f]{64}$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of oci, configMap and file
                      rule: "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1"
                  resolvedFor:
                    description: The generation of the spec for which that was looked up.
                    format: int64
                    nullable: true
                    type: integer
                  revision:
                    description: Identifies the module together with its config.
                    type: string
                  sha256:
                    description: The module's digest.
                    type: string
                  version:
                    description: The version that the plugin gives itself.
                    type: string
                required:
                - plugin
                - revision
                - sha256
                type: object
              holds:
                description: The holds of its rollouts, and the approval that the present one waits for.
                properties:
                  approval:
                    description: "While a rollout is held: the value of the annotation oarlock.dev/approve that releases it."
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
                    description: The objects that pass today and would be denied.
                    format: int64
                    type: integer
                  message:
                    description: Why it is held.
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
                    description: A few of those.
                    items:
                      type: string
                    type: array
                  spentApproval:
                    description: Written only by hosts that had no status.holds. The host moves it there.
                    nullable: true
                    type: string
                  stalledParents:
                    default: 0
                    description: The parents that work today and would stall.
                    format: int64
                    type: integer
                type: object
              terms:
                description: What the current revision serves under. It differs from the spec while a change waits.
                nullable: true
                properties:
                  appliesTo:
                    description: As in the spec, without Audit.
                    items:
                      enum:
                      - Children
                      - Admission
                      - Audit
                      type: string
                    type: array
                  failurePolicy:
                    description: As in the spec.
                    enum:
                    - Fail
                    - Ignore
                    type: string
                  match:
                    description: As in the spec.
                    properties:
                      matchConditions:
                        description: Only API requests for which all of these hold. They do not apply to children or to an audit.
                        items:
                          properties:
                            expression:
                              description: CEL, over object, oldObject, request and authorizer, as in an admission webhook.
                              type: string
                            name:
                              description: Names the condition in errors.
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
                                  description: For In and NotIn.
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
                        description: Only objects that have or had these labels.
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
                                  description: For In and NotIn.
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
                      rules:
                        description: An object must match one of these.
                        items:
                          properties:
                            advisory:
                              description: |-
                                The plugin is asked about these objects in a call of its own, which can only warn. So neither its
                                failure nor the absence of a host denies them.
                              type: boolean
                            apiGroups:
                              description: "\"\" is the core group, and \"*\" is every group."
                              items:
                                type: string
                              minItems: 1
                              type: array
                            apiVersions:
                              default:
                              - "*"
                              description: The default is every version.
                              items:
                                type: string
                              minItems: 1
                              type: array
                            operations:
                              default:
                              - CREATE
                              - UPDATE
                              description: The default is CREATE and UPDATE.
                              items:
                                pattern: ^(CREATE|UPDATE|DELETE|CONNECT|\*)$
                                type: string
                              minItems: 1
                              type: array
                            resources:
                              description: Plural names such as pods or pods/ephemeralcontainers, or "*".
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
                    description: As in the spec.
                    enum:
                    - Enforce
                    - Warn
                    type: string
                  mutating:
                    description: As in the spec.
                    type: boolean
                  reads:
                    description: As in the spec.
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
                          description: Globs. The default is every name.
                          items:
                            type: string
                          type: array
                        namespaces:
                          description: Globs, as for children.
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
                                    description: For In and NotIn.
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
        description: Made by the host for a parent that owns nothing else, so that it can tell a deletion with --cascade=orphan from any other.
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
