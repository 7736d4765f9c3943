// A controller-runtime operator for WebApp, as the benchmark's Go contender. It caches only its own
// children, without their managedFields, and writes only what differs from its cache.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"hash/fnv"
	"log"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

const nameLabel = "app.kubernetes.io/name"

type reconciler struct{ client.Client }

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	app := &WebApp{}
	if err := r.Get(ctx, request.NamespacedName, app); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	metadata := metav1.ObjectMeta{Namespace: app.Namespace, Name: app.Name}
	selector := map[string]string{nameLabel: app.Name}
	settings := &corev1.ConfigMap{ObjectMeta: metadata}
	deployment := &appsv1.Deployment{ObjectMeta: metadata}
	service := &corev1.Service{ObjectMeta: metadata}
	children := []struct {
		object client.Object
		update func()
	}{
		{settings, func() { settings.Data = app.Spec.Settings }},
		{deployment, func() {
			if wanted := deploymentSpec(app, selector); !equality.Semantic.DeepDerivative(wanted, deployment.Spec) {
				deployment.Spec = wanted
			}
		}},
		{service, func() {
			service.Spec.ClusterIP = corev1.ClusterIPNone
			service.Spec.Selector = selector
			service.Spec.Ports = []corev1.ServicePort{{Port: 80, Protocol: corev1.ProtocolTCP, TargetPort: intstr.FromInt32(app.Spec.Port)}}
		}},
	}
	for _, child := range children {
		_, err := controllerutil.CreateOrPatch(ctx, r.Client, child.object, func() error {
			child.update()
			child.object.SetLabels(labels.Merge(child.object.GetLabels(), selector))
			return ctrl.SetControllerReference(app, child.object, r.Scheme())
		})
		// The cache has yet to show the last create, and its event will bring the parent back.
		if apierrors.IsAlreadyExists(err) {
			return ctrl.Result{}, nil
		}
		if err != nil {
			return ctrl.Result{}, err
		}
	}
	return ctrl.Result{}, r.report(ctx, app, deployment)
}

func (r reconciler) report(ctx context.Context, app *WebApp, deployment *appsv1.Deployment) error {
	before := app.DeepCopyObject().(*WebApp)
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionFalse, Reason: "Progressing", ObservedGeneration: app.Generation}
	if deployment.Status.ObservedGeneration == deployment.Generation && deployment.Status.ReadyReplicas == app.Spec.Replicas {
		ready.Status, ready.Reason = metav1.ConditionTrue, "Reconciled"
	}
	meta.SetStatusCondition(&app.Status.Conditions, ready)
	app.Status.ObservedGeneration, app.Status.ReadyReplicas = app.Generation, &deployment.Status.ReadyReplicas
	if equality.Semantic.DeepEqual(before.Status, app.Status) {
		return nil
	}
	return r.Status().Patch(ctx, app, client.MergeFrom(before))
}

func deploymentSpec(app *WebApp, selector map[string]string) appsv1.DeploymentSpec {
	settings, _ := json.Marshal(app.Spec.Settings)
	checksum := fnv.New64a()
	checksum.Write(settings)
	annotations := map[string]string{"examples.oarlock.dev/settings": fmt.Sprintf("%016x", checksum.Sum64())}
	source := corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: app.Name}}
	return appsv1.DeploymentSpec{
		Replicas: &app.Spec.Replicas,
		Selector: &metav1.LabelSelector{MatchLabels: selector},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: selector, Annotations: annotations},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{
				Name:    "app",
				Image:   app.Spec.Image,
				Ports:   []corev1.ContainerPort{{ContainerPort: app.Spec.Port}},
				EnvFrom: []corev1.EnvFromSource{{ConfigMapRef: &source}},
			}}},
		},
	}
}

func run(listen string, workers int) error {
	ctrl.SetLogger(zap.New())
	scheme.Scheme.AddKnownTypes(groupVersion, &WebApp{}, &WebAppList{})
	metav1.AddToGroupVersion(scheme.Scheme, groupVersion)
	config := ctrl.GetConfigOrDie()
	config.QPS = -1
	labelled, err := labels.Parse(nameLabel)
	if err != nil {
		return err
	}
	own := cache.ByObject{Label: labelled}
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Metrics: metrics.Options{BindAddress: listen},
		Cache: cache.Options{
			DefaultTransform: cache.TransformStripManagedFields(),
			ByObject:         map[client.Object]cache.ByObject{&corev1.ConfigMap{}: own, &appsv1.Deployment{}: own, &corev1.Service{}: own},
		},
	})
	if err != nil {
		return err
	}
	err = ctrl.NewControllerManagedBy(manager).
		For(&WebApp{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(&corev1.ConfigMap{}).Owns(&appsv1.Deployment{}).Owns(&corev1.Service{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		Complete(reconciler{manager.GetClient()})
	if err != nil {
		return err
	}
	return manager.Start(ctrl.SetupSignalHandler())
}

func main() {
	listen := flag.String("listen", "0", "where /metrics is served")
	workers := flag.Int("workers", 16, "reconciles at once")
	flag.Parse()
	if err := run(*listen, *workers); err != nil {
		log.Fatal(err)
	}
}
