import { posix } from 'node:path'
import { type Fact, type SourcePlace, stated, unknown } from '../../fact.js'
import type { Tree } from '../../files/tree.js'
import type { ConfigFile } from '../../workload.js'
import type { Pod } from './pod.js'
import type { KubernetesResource, ResourceIndex } from './resource.js'

export type Env = ReadonlyMap<string, Fact<string>>

const CONFIG_FILE = /\.(ya?ml|properties)$/
const MAX_EXPANSION_LENGTH = 4096

export function environmentOf(
  container: Tree,
  pod: Pod,
  resourceIndex: ResourceIndex,
): { env: Env; moreEnv: SourcePlace | undefined } {
  const env = new Map<string, Fact<string>>()
  let moreEnv = pod.source.unresolvedAt
  for (const source of container.get('envFrom').items()) {
    const maps = configMaps(source.get('configMapRef', 'name').text, pod, resourceIndex)
    if (maps.length === 0 || maps.some(({ unresolvedAt }) => unresolvedAt)) moreEnv = source.at
    const keys = new Set(
      maps.flatMap(({ body }) =>
        body
          .get('data')
          .entries()
          .map(([key]) => key),
      ),
    )
    for (const key of keys) env.set((source.get('prefix').text ?? '') + key, agreedValue(maps, key, source.at))
  }
  for (const variable of container.get('env').items()) {
    const name = variable.get('name').text
    if (name !== undefined) env.set(name, valueOfVariable(variable, env, pod, resourceIndex))
  }
  return { env, moreEnv }
}

function valueOfVariable(variable: Tree, env: Env, pod: Pod, resourceIndex: ResourceIndex): Fact<string> {
  const from = variable.get('valueFrom')
  if (!from.exists) {
    const fact = variable.get('value').string() ?? stated('', variable.at)
    if (fact.how !== 'stated') return fact
    const text = expand(fact.value, env)
    return /\$\([\w.-]+\)/.test(text)
      ? unknown('it refers to a variable of unknown value', fact.at)
      : stated(text, fact.at)
  }
  const reference = from.get('configMapKeyRef')
  if (reference.exists) {
    return agreedValue(
      configMaps(reference.get('name').text, pod, resourceIndex),
      reference.get('key').text ?? '',
      from.at,
    )
  }
  const [, field, key = ''] =
    /^metadata\.(annotations|labels)\['(.+)'\]$/.exec(from.get('fieldRef', 'fieldPath').text ?? '') ?? []
  const why = from.get('secretKeyRef').exists ? 'it comes from a Secret' : 'it is set when the pod starts'
  return (field ? pod.metadata.get(field, key).string() : undefined) ?? unknown(why, from.at)
}

/** Expands `$(NAME)` as the kubelet does. A reference whose value is unknown stays as written. */
export function expand(text: string, env: Env): string {
  return text.replace(/\$\$|\$\(([\w.-]+)\)/g, (reference, name?: string) => {
    const value = name === undefined ? '$' : env.get(name)?.value
    return value !== undefined && value.length <= MAX_EXPANSION_LENGTH ? value : reference
  })
}

function configMaps(name: string | undefined, pod: Pod, resourceIndex: ResourceIndex): KubernetesResource[] {
  return name === undefined ? [] : resourceIndex.nearest([`ConfigMap/${name}`], pod.source)
}

/**
 * Returns a key's value only if all the ConfigMaps agree on it. A folder may hold one ConfigMap for each environment,
 * and nothing says which is applied.
 */
function agreedValue(maps: readonly KubernetesResource[], key: string, at: SourcePlace): Fact<string> {
  const facts = maps.map(({ body }) => body.get('data', key).string())
  const [first] = facts
  if (maps.some(({ unresolvedAt }) => unresolvedAt)) return unknown('a part of its ConfigMap could not be read', at)
  if (facts.some((fact) => fact?.value !== first?.value)) return unknown('ConfigMaps of one name disagree', at)
  return first ?? unknown('its ConfigMap or key was not found', at)
}

export function filesIn({ body }: KubernetesResource): ConfigFile[] {
  return body
    .get('data')
    .entries()
    .flatMap(([name, { text, textAt }]) => (text === undefined ? [] : { name, text, at: textAt }))
}

/**
 * Lists the ConfigMap files that are mounted into a container, and the settings files of any ConfigMap whose name is in
 * `names`.
 */
export function configFilesOf(
  container: Tree,
  names: readonly string[],
  pod: Pod,
  resourceIndex: ResourceIndex,
): ConfigFile[] {
  const filesOf = (name: string | undefined) => {
    const maps = configMaps(name, pod, resourceIndex)
    const agreed = ({ name: key, at }: ConfigFile) => agreedValue(maps, key, at).how === 'stated'
    return maps.slice(0, 1).flatMap(filesIn).filter(agreed)
  }
  const volumes = new Map(
    pod.spec
      .get('volumes')
      .items()
      .map((volume) => [volume.get('name').text, volume]),
  )
  const mounted = container
    .get('volumeMounts')
    .items()
    .flatMap((mount) => {
      const volume = volumes.get(mount.get('name').text)
      const sources = volume ? [volume, ...volume.get('projected', 'sources').items()] : []
      const files = sources.flatMap((source) => {
        const all = filesOf(source.get('configMap', 'name').text)
        const items = source.get('configMap', 'items').items()
        if (items.length === 0) return all
        const paths = new Map(items.map((item) => [item.get('key').text, item.get('path').or(item.get('key')).text]))
        return all
          .filter(({ name }) => paths.has(name))
          .map((file) => ({ ...file, name: paths.get(file.name) ?? file.name }))
      })
      const subPath = mount.get('subPath').text
      if (!subPath) return files
      const name = posix.basename(mount.get('mountPath').text ?? subPath)
      return files.filter((file) => file.name === subPath).map((file) => ({ ...file, name }))
    })
  const seen = new Set(mounted.map(({ text }) => text))
  const filesByName = [...new Set(names)].flatMap(filesOf)
  return [...mounted, ...filesByName.filter(({ name, text }) => CONFIG_FILE.test(name) && !seen.has(text))]
}
