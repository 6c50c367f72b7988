import { posix } from 'node:path'
import type { Repository } from '../../files/repository.js'
import { Tree } from '../../files/tree.js'
import { splitPair } from '../variables.js'
import { mapOf } from './patch.js'
import type { KubernetesResource } from './resource.js'

/** Adds, or merges in, the ConfigMaps of a kustomization's `configMapGenerator`. */
export function withGenerated(
  resources: KubernetesResource[],
  kustomization: Tree,
  repository: Repository,
): KubernetesResource[] {
  const result = [...resources]
  const positions = new Map(resources.flatMap(({ kind, name }, index) => (kind === 'ConfigMap' ? [[name, index]] : [])))
  for (const generator of kustomization.get('configMapGenerator').items()) {
    const { at } = generator
    const name = generator.get('name').text ?? ''
    const behavior = generator.get('behavior').text
    const position = (behavior === 'merge' || behavior === 'replace' ? positions.get(name) : undefined) ?? result.length
    const base = behavior === 'merge' ? result[position] : undefined
    const { data, complete } = dataOf(generator, repository)
    const body = mapOf([['data', mapOf([...(base?.body.get('data').entries() ?? []), ...data], at)]], at)
    const unresolvedAt = !complete || (behavior === 'merge' && !base) ? at : base?.unresolvedAt
    const namespace = generator.get('namespace').text ?? base?.namespace
    result[position] = { kind: 'ConfigMap', name, namespace, at, body, unresolvedAt }
  }
  return result
}

function dataOf(generator: Tree, repository: Repository) {
  const pathOf = (relative: string) => posix.join(posix.dirname(generator.at.file), relative)
  const data = new Map<string, Tree>()
  let complete = true
  for (const { text: path } of [generator.get('env'), ...generator.get('envs').items()]) {
    if (path === undefined) continue
    const file = pathOf(path)
    const content = repository.read(file)
    complete &&= content !== undefined
    for (const [index, line] of (content ?? '').split('\n').entries()) {
      const [key, value] = splitPair(line.trimStart())
      if (key && !key.startsWith('#')) data.set(key, new Tree({ file, line: index + 1 }, { text: value }))
    }
  }
  for (const { text = '', position } of generator.get('literals').items()) {
    const [key, value] = splitPair(text)
    if (key) data.set(key, new Tree(position, { text: value.replace(/^(["'])(.*)\1$/s, '$2') }))
  }
  for (const { text = '', position } of generator.get('files').items()) {
    const [key, path] = splitPair(text)
    const file = pathOf(path)
    const content = repository.read(file)
    data.set(
      key ?? posix.basename(path),
      content === undefined ? Tree.unknown(position) : new Tree({ file, line: 1 }, { text: content }),
    )
  }
  return { data, complete }
}
