package main

import (
	"slices"
	"strings"
	"time"

	"oarlock.dev/sdk"
)

type Request = oarlock.LazyRequest[Script]

func reconcile(request *Request, response *oarlock.Response) error {
	script, err := request.ParentWithoutStatus()
	if err != nil {
		return err
	}
	response.ParentLabels, response.ParentAnnotations = map[string]string{}, map[string]string{}
	results := []any{}
	for _, step := range script.Spec.Steps {
		switch step.Call {
		case "response.add-child":
			response.Add(step.Manifest)
		case "response.keep-child":
			if child := findChild(request, step); child != nil {
				response.Keep(child)
			}
		case "response.delete-child":
			if child := findChild(request, step); child != nil {
				response.Deletes = append(response.Deletes, child.Ref)
			}
		case "response.add-external":
			response.AddExternal(oarlock.External{Endpoint: endpoint, Name: step.Name, Write: requestOf(step.Write), Delete: requestOf(step.Delete)})
		case "json-external":
			err = addJSONExternal(request, response, step)
		case "response.delete-external":
			response.ExternalDeletes = append(response.ExternalDeletes, oarlock.ExternalRef{Endpoint: endpoint, Name: step.Name})
		case "response.add-patch":
			response.AddPatch(configMaps.Ref(step.Namespace, step.Name), step.Manifest)
		case "response.set-status":
			response.Status = map[string]any{"results": results}
		case "response.set-condition":
			condition := oarlock.Condition{Type: step.Name, Status: statusOf(step.Met), Reason: step.Reason, Message: step.Message}
			response.Conditions = append(response.Conditions, condition)
		case "response.emit-event":
			response.Events = append(response.Events, oarlock.Event{Warning: step.Warning, Reason: step.Reason, Message: step.Message})
		case "response.set-parent-label":
			response.ParentLabels[step.Name] = step.Value
		case "response.set-parent-annotation":
			response.ParentAnnotations[step.Name] = step.Value
		case "response.incomplete":
			response.Incomplete = step.Message
		case "response.delete-parent":
			response.DeleteParent = true
		case "response.requeue-after":
			response.RequeueAfter = time.Duration(step.Milliseconds) * time.Millisecond
		default:
			if strings.HasPrefix(step.Call, "child.") {
				err = setOption(response.Children, step)
			} else {
				var result any
				result, err = askRequest(request, step)
				results = append(results, []any{step.Call, result})
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func finalize(request *Request, response *oarlock.Response) (bool, error) {
	script, err := request.ParentWithoutStatus()
	if err != nil {
		return false, err
	}
	return script.Spec.Done, reconcile(request, response)
}

func statusOf(met *bool) oarlock.ConditionStatus {
	switch {
	case met == nil:
		return oarlock.ConditionUnknown
	case *met:
		return oarlock.ConditionTrue
	}
	return oarlock.ConditionFalse
}

func setOption(children []*oarlock.Child, step Step) error {
	child := children[len(children)-1]
	switch step.Call {
	case "child.recreate":
		child.Recreate = true
	case "child.create-only":
		child.CreateOnly = true
	case "child.renew-on":
		child.RenewOn = step.Value
	case "child.after":
		child.After = append(child.After, children[step.Index])
	case "child.update-after":
		child.UpdateAfter = append(child.UpdateAfter, children[step.Index])
	case "child.retain":
		child.Retain = true
	case "child.needed-by-finalize":
		child.NeededByFinalize = true
	case "child.look-up-id":
		child.External.LookUpID = &oarlock.IDLookup{Path: step.Path, Items: step.Pointer, Fields: step.Manifest, ID: step.Field}
	case "child.once":
		child.Once = true
	case "child.set-ready":
		child.Ready = step.Met
	default:
		return oarlock.Stalled("UnknownStep", "%s", step.Call)
	}
	return nil
}

func findChild(request *Request, step Step) *oarlock.Observed {
	children := request.Children()
	if index := slices.IndexFunc(children, func(it *oarlock.Observed) bool { return it.Name == step.Name }); index >= 0 {
		return children[index]
	}
	return nil
}

func summary(script *Script, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	return []any{script.Metadata["name"], script.Metadata["resourceVersion"], script.Status.Note}, nil
}

func askRequest(request *Request, step Step) (any, error) {
	switch step.Call {
	case "request.parent":
		return summary(request.Parent())
	case "request.parent-without-status":
		return summary(request.ParentWithoutStatus())
	case "request.children":
		names := []string{}
		for _, child := range request.Children() {
			names = append(names, child.Name)
		}
		return names, nil
	case "http.get":
		reply, err := request.HTTPGet(endpoint, step.Path)
		return summaryOf(reply), err
	case "request.owns-external":
		return request.OwnsExternal(endpoint, step.Name), nil
	case "request.last-reply":
		return summaryOf(request.LastReply(endpoint, step.Name)), nil
	case "request.child-field":
		var value any
		_, err := request.ChildField(configMaps.Ref(step.Namespace, step.Name), step.Pointer, &value)
		return value, err
	}
	if strings.HasPrefix(step.Call, "observed-child.") {
		return askChild(findChild(request, step), step)
	}
	return askContext(request.Context, step)
}

func askChild(child *oarlock.Observed, step Step) (any, error) {
	if child == nil {
		return nil, nil
	}
	switch step.Call {
	case "observed-child.target":
		return []string{child.APIVersion, child.Kind, child.Namespace, child.Name}, nil
	case "observed-child.object":
		var object ConfigMap
		err := child.Decode(&object)
		return object.Data, err
	case "observed-child.ready":
		return child.Ready(), nil
	case "observed-child.failed":
		return child.Failed(), nil
	}
	return nil, oarlock.Stalled("UnknownStep", "%s", step.Call)
}
