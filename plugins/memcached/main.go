// Runs each Memcached as a StatefulSet, with a headless Service through which clients find its servers.
package main

import (
	_ "embed"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	cachev1 "oarlock.dev/plugins/memcached/api/v1"
	"oarlock.dev/sdk"
	"oarlock.dev/sdk/reconciler"
)

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0 crd paths=./api/... output:dir=.
//go:embed examples.oarlock.dev_memcacheds.yaml
var crd string

const (
	port     = 11211
	mebibyte = 1 << 20
)

var (
	configMaps   = oarlock.KindOf[corev1.ConfigMap]("v1")
	services     = oarlock.KindOf[corev1.Service]("v1")
	statefulSets = oarlock.KindOf[appsv1.StatefulSet]("apps/v1")
)

func init() {
	images := configMaps.Rule("platform")
	images.Names = []string{"images"}
	description := oarlock.Description{
		Name:        "memcached",
		Version:     "0.1.0",
		Description: "Runs a pool of cache servers",
		CRD:         crd,
		Children:    []oarlock.Rule{services.Rule(), statefulSets.Rule()},
		Reads:       []oarlock.Rule{images},
	}
	reconciler.Register(description, reconcile)
}

func reconcile(request *oarlock.Request[cachev1.Memcached], response *oarlock.Response) error {
	pool := request.Parent
	if pool.Spec.Memory.Value() < 2*mebibyte {
		return oarlock.Stalled("InvalidSpec", "spec.memory is %s, and memcached needs at least 2Mi", &pool.Spec.Memory)
	}
	// The platform team chooses the image. When it changes this ConfigMap, every pool follows.
	images, err := configMaps.Get(request.Context, "platform", "images")
	if err != nil {
		return err
	}
	if images == nil || images.Data["memcached"] == "" {
		return oarlock.Stalled("NoImage", "the ConfigMap platform/images has no key memcached")
	}

	labels := map[string]string{"app.kubernetes.io/name": "memcached", "app.kubernetes.io/instance": pool.Name}
	metadata := metav1.ObjectMeta{Name: pool.Name, Labels: labels}
	service := services.Add(response, &corev1.Service{
		ObjectMeta: metadata,
		Spec: corev1.ServiceSpec{
			ClusterIP: corev1.ClusterIPNone,
			Selector:  labels,
			Ports:     []corev1.ServicePort{{Port: port, TargetPort: intstr.FromInt32(port)}},
		},
	})
	servers := statefulSets.Add(response, &appsv1.StatefulSet{
		ObjectMeta: metadata,
		Spec: appsv1.StatefulSetSpec{
			Replicas:    &pool.Spec.Servers,
			ServiceName: pool.Name,
			Selector:    &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{container(pool, images.Data["memcached"])}},
			},
		},
	})
	servers.After = append(servers.After, service)

	var status cachev1.MemcachedStatus
	observed, err := statefulSets.Child(request.Children, pool.Name)
	if observed != nil {
		status.ReadyServers = observed.Status.ReadyReplicas
	}
	response.Status = status
	return err
}

func container(pool *cachev1.Memcached, image string) corev1.Container {
	cache := pool.Spec.Memory.Value()
	// Connections and the hash table take memory besides the cache.
	total := resource.NewQuantity(cache+cache/4, resource.BinarySI)
	return corev1.Container{
		Name:      "memcached",
		Image:     image,
		Args:      []string{"--memory-limit=" + strconv.FormatInt(cache/mebibyte, 10)},
		Ports:     []corev1.ContainerPort{{ContainerPort: port}},
		Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceMemory: *total}},
	}
}

func main() {}
