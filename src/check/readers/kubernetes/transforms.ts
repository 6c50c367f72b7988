import { Tree } from '../../files/tree.js'
import { applyOperation, mapOf, merge, put } from './patch.js'
import { templatePathOf } from './pod.js'
import { groupOf, type KubernetesResource, resourcesIn, textsOf } from './resource.js'

/**
 * Applies one patch entry. `documents` is empty if the patch could not be read. With `openapi`, custom resources have a
 * schema too.
 */
export function withPatch(
  resources: KubernetesResource[],
  entry: Tree,
  documents: readonly Tree[],
  openapi: boolean,
): KubernetesResource[] {
  const target = entry.get('target')
  if (documents.length === 0) return markUnresolved(resources, target, entry)
  let result = resources
  for (const patch of documents.flatMap((each) =>
    each.get('kind').text === 'List' ? each.get('items').items() : each,
  )) {
    const [self] = resourcesIn(patch)
    const applies = target.exists
      ? selector(target)
      : (each: KubernetesResource) => self !== undefined && isSame(each, self)
    result = result.flatMap((each) => (applies(each) ? patched(each, patch, openapi) : each))
  }
  return result
}

function patched(resource: KubernetesResource, patch: Tree, openapi: boolean): KubernetesResource[] {
  let { body, unresolvedAt } = resource
  const isBuiltIn = /^[^.]*$|\.k8s\.io$/.test(groupOf(resource))
  if (patch.isMap) body = merge(body, patch, isBuiltIn || openapi)
  for (const operation of patch.items()) {
    const next = applyOperation(body, operation)
    if (next) body = next
    else unresolvedAt = operation.at
  }
  return body.exists ? [{ ...resource, body, unresolvedAt }] : []
}

function isSame(resource: KubernetesResource, patch: KubernetesResource): boolean {
  if (resource.kind !== patch.kind) return false
  return resource.name === patch.name || (resource.laterNames?.includes(patch.name) ?? false)
}

/**
 * Marks the objects that `target` selects as changed in a way that could not be followed, so that their settings are
 * unknown.
 */
export function markUnresolved(resources: KubernetesResource[], target: Tree, cause: Tree): KubernetesResource[] {
  const applies = selector(target)
  return resources.map((each) => (applies(each) ? { ...each, unresolvedAt: cause.at } : each))
}

function selector(target: Tree): (resource: KubernetesResource) => boolean {
  const [kind, name] = [pattern(target.get('kind').text), pattern(target.get('name').text)]
  const [group, version] = [pattern(target.get('group').text), pattern(target.get('version').text)]
  const namespace = pattern(target.get('namespace').text)
  const labels = requirements(target.get('labelSelector').text)
  const annotations = requirements(target.get('annotationSelector').text)
  const isOfApi = (each: KubernetesResource) => {
    const { text } = each.body.get('apiVersion')
    return text === undefined || (group(groupOf(each)) && version(text.replace(/^.*\//, '')))
  }
  return (each) =>
    kind(each.kind) &&
    isOfApi(each) &&
    [each.name, ...(each.laterNames ?? [])].some(name) &&
    (each.namespace === undefined || namespace(each.namespace)) &&
    labels(each.body.get('metadata', 'labels')) &&
    annotations(each.body.get('metadata', 'annotations'))
}

/**
 * Kustomize's patterns are anchored regular expressions. A pattern that could take long to match is compared as plain
 * text.
 */
function pattern(source: string | undefined): (text: string) => boolean {
  if (!source) return () => true
  const literally = (text: string) => text === source
  if (/\)[*+{]/.test(source) || source.split(/[*+?{]/).length > 4) return literally
  try {
    const expression = new RegExp(`^(?:${source})$`)
    return (text) => expression.test(text)
  } catch {
    return literally
  }
}

/** Parses a label selector, such as `tier=web,env in (a,b),!canary`, into a test. */
function requirements(source: string | undefined): (labels: Tree) => boolean {
  const tests = (source?.match(/(?:[^,(]|\([^()]*\))+/g) ?? []).map((requirement) => {
    const [, not, key = '', operator, values = ''] =
      /^(!?)([^\s=!]*)\s*(!=|==?|notin|in)?(.*)$/s.exec(requirement.trim()) ?? []
    const listed = values.split(/[\s(),]+/).filter(Boolean)
    return (labels: Map<string, string>) => {
      const holds = operator ? listed.includes(labels.get(key) ?? '') : labels.has(key)
      return holds !== (not === '!' || operator === '!=' || operator === 'notin')
    }
  })
  return (labels) => tests.every((test) => test(textsOf(labels)))
}

/** Applies one entry of a kustomization's `images` to the containers of the pod at `path`. */
function withImage(body: Tree, path: readonly string[], entry: Tree): Tree {
  const [name, newName, newTag, digest] = ['name', 'newName', 'newTag', 'digest'].map((key) => entry.get(key).text)
  const newVersion = (newTag ? `:${newTag}` : '') + (digest ? `@${digest}` : '')
  let result = body
  for (const list of ['containers', 'initContainers']) {
    for (const [index, container] of body
      .get(...path, 'spec', list)
      .items()
      .entries()) {
      const { text = '', position } = container.get('image')
      const [, oldName, oldVersion] = /^(.*?)((?::[^:/@]*)?(?:@[^@]*)?)$/.exec(text) ?? []
      if (!oldName || oldName !== name) continue
      const image = new Tree(position, { text: (newName ?? oldName) + (newVersion || oldVersion) })
      result = put(result, [...path, 'spec', list, String(index), 'image'], image) ?? result
    }
  }
  return result
}

/** Applies the namespace, name affixes, labels, annotations and images that a kustomization gives everything in it. */
export function withCommonFields(resources: KubernetesResource[], kustomization: Tree): KubernetesResource[] {
  const [namespace, prefix = '', suffix = ''] = ['namespace', 'namePrefix', 'nameSuffix'].map(
    (key) => kustomization.get(key).text,
  )
  const labels = kustomization.get('labels').items()
  const pairsIf = (flag?: string) => [
    ...kustomization.get('commonLabels').entries(),
    ...labels
      .filter((each) => !flag || each.get(flag).text === 'true' || each.get('includeSelectors').text === 'true')
      .flatMap((each) => each.get('pairs').entries()),
  ]
  const [own, ofPods, ofSelectors] = [pairsIf(), pairsIf('includeTemplates'), pairsIf('includeSelectors')]
  const annotations = kustomization.get('commonAnnotations').entries()
  const images = kustomization.get('images').items()
  return resources.map((resource) => {
    let { body } = resource
    const add = (path: string[], entries: [string, Tree][]) => {
      if (entries.length > 0)
        body = put(body, path, mapOf([...body.get(...path).entries(), ...entries], body.position)) ?? body
    }
    const template = templatePathOf(resource)
    add(['metadata', 'labels'], own)
    add(['metadata', 'annotations'], annotations)
    if (template) add([...template, 'metadata', 'labels'], ofPods)
    if (template) add([...template, 'metadata', 'annotations'], annotations)
    if (template) body = images.reduce((result, entry) => withImage(result, template, entry), body)
    if (resource.kind === 'Service') add(['spec', 'selector'], ofSelectors)
    const { name, laterNames = [] } = resource
    const renamed = prefix || suffix ? [...laterNames, prefix + (laterNames.at(-1) ?? name) + suffix] : laterNames
    return { ...resource, body, namespace: namespace ?? resource.namespace, laterNames: renamed }
  })
}
