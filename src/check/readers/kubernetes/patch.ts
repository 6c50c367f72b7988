import { type SourcePosition, Tree } from '../../files/tree.js'

/** The lists that Kubernetes merges member by member, each with the field that tells its members apart. */
const MERGE_KEYS = new Map([
  ['containers', ['name']],
  ['initContainers', ['name']],
  ['env', ['name']],
  ['volumes', ['name']],
  ['volumeMounts', ['mountPath']],
  ['ports', ['containerPort', 'port']],
])

/**
 * Builds a map in which the later of two entries with one key wins. A value that does not exist removes its key, as
 * null does in a patch.
 */
export function mapOf(entries: Iterable<readonly [string, Tree]>, position: SourcePosition): Tree {
  const map = new Map(entries)
  for (const [key, value] of map) if (!value.exists) map.delete(key)
  return new Tree(position, { map })
}

/** Applies a strategic merge patch. Without the object's schema, Kustomize replaces each list whole. */
export function merge(base: Tree, patch: Tree, hasSchema = true, field = ''): Tree {
  const directive = patch.get('$patch').text
  if (directive === 'delete') return new Tree(patch.position)
  if (base.isList && patch.isList) return mergeLists(base, patch, hasSchema ? MERGE_KEYS.get(field) : undefined)
  if (!base.isMap || !patch.isMap || directive === 'replace') return patch
  const changed = patch.entries().map(([key, value]) => [key, merge(base.get(key), value, hasSchema, key)] as const)
  return mapOf([...base.entries(), ...changed], base.position)
}

function mergeLists(base: Tree, patch: Tree, keys: readonly string[] | undefined): Tree {
  if (!keys) return patch
  const identify = (member: Tree) => keys.map((key) => member.get(key).text).find((text) => text !== undefined)
  const changes = patch.items().filter((member) => identify(member) !== undefined)
  const replaces = patch.items().some((member) => !identify(member) && member.get('$patch').text === 'replace')
  if (replaces) return new Tree(patch.position, { list: changes })
  const members = new Map(base.items().map((member) => [identify(member), member]))
  // Kustomize puts the patch's members first, which decides what a later JSON patch's index means.
  const changed = changes.map((change) => merge(members.get(identify(change)) ?? new Tree(change.position), change))
  for (const change of changes) members.delete(identify(change))
  return new Tree(base.position, { list: [...changed.filter(({ exists }) => exists), ...members.values()] })
}

const MAX_POINTER_STEPS = 32

/**
 * Applies one operation of a JSON patch. Returns undefined if the operation is not supported or its path does not fit.
 */
export function applyOperation(base: Tree, operation: Tree): Tree | undefined {
  const op = operation.get('op').text
  const [root, ...steps] = (operation.get('path').text ?? '').split('/')
  if (op === 'test') return base
  if (op !== 'add' && op !== 'replace' && op !== 'remove') return undefined
  if (root !== '' || steps.length === 0 || steps.length > MAX_POINTER_STEPS) return undefined
  const path = steps.map((step) => step.replaceAll('~1', '/').replaceAll('~0', '~'))
  return put(base, path, op === 'remove' ? new Tree(operation.position) : operation.get('value'), op === 'add')
}

/** Returns a copy of `base` with `value` at `path`. Missing maps are created on the way. */
export function put(base: Tree, path: readonly string[], value: Tree, insert = false): Tree | undefined {
  const [step, ...rest] = path
  if (step === undefined) return value
  if (!base.isList) {
    if (!base.exists && /^(\d+|-)$/.test(step)) return undefined
    const child = put(base.get(step), rest, value, insert)
    return child && mapOf([...base.entries(), [step, child]], base.position)
  }
  const members = base.items()
  const index = step === '-' ? members.length : Number(step)
  if (insert && rest.length === 0 && index <= members.length)
    return new Tree(base.position, { list: members.toSpliced(index, 0, value) })
  const member = members[index]
  const child = member && put(member, rest, value, insert)
  return (
    child && new Tree(base.position, { list: child.exists ? members.with(index, child) : members.toSpliced(index, 1) })
  )
}
