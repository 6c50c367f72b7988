import { groupBy } from '../../collections.js'
import type { Resource } from '../../files/hcl/modules.js'
import { Tree } from '../../files/tree.js'

/** The index of a resource or a module with `count` or `for_each`, as in `[0]` and `["api"]`. */
const INDEX = /\[(?:\d+|"(?:[^"\\]|\\.)*")\]/g

/**
 * The resources of these types in what `terraform show -json` prints for a plan or a state, or none for any other
 * document. One that exists is referred to by its ARN. One that a plan has yet to create is found in the configuration.
 */
export function shownResources(document: Tree, types: RegExp): Resource[] {
  if (!document.get('format_version').exists) return []
  const values = document.get(document.get('planned_values').exists ? 'planned_values' : 'values')
  const instances = instancesIn(values.get('root_module')).filter((each) => types.test(each.get('type').text ?? ''))
  const changes = document.get('resource_changes').items().filter(isCurrent)
  const unknowns = new Map(changes.map((each) => [addressOf(each), each.get('change', 'after_unknown')]))
  const expressions = expressionsIn(document.get('configuration', 'root_module'), '')
  const byName = groupBy(
    instances.flatMap((each) => namesOf(each).map((name) => ({ name, address: addressOf(each) }))),
    ({ name }) => name,
  )
  const byBlock = groupBy(instances.map(addressOf), (address) => address.replace(INDEX, ''))
  const addresses = new Set(instances.map(addressOf))

  /** A reference to a block with several instances names none of them, unless it has an index. */
  function instancesAt(reference: string): string[] {
    if (addresses.has(reference)) return [reference]
    const [only, another] = (byBlock.get(reference.replace(INDEX, '')) ?? []).filter((each) =>
      each.startsWith(`${reference}[`),
    )
    return only && !another ? [only] : []
  }

  function read(item: Tree, isUnknown: Tree, written: Tree, module: string): Tree {
    const { position, text } = item
    if (isUnknown.text === 'true') {
      return new Tree(position, {
        open: true,
        references: written
          .get('references')
          .items()
          .flatMap((each) => instancesAt(module + each.text)),
      })
    }
    if (item.isList) {
      const [flags, blocks] = [isUnknown.items(), written.items()]
      // Terraform reorders a set of blocks, so only a lone block can be matched with what was written.
      const block = (blocks.length === 1 && blocks[0]) || written.get('')
      return new Tree(position, {
        list: item.items().map((each, n) => read(each, flags[n] ?? isUnknown.get(''), block, module)),
      })
    }
    if (!item.isMap) {
      const references = byName.get(text ?? '')?.map(({ address }) => address) ?? []
      // A string of JSON is on one line of the file, whatever line breaks it holds.
      return new Tree(position, { text: text?.replaceAll('\n', ' '), references })
    }
    const keys = new Set([...item.entries(), ...isUnknown.entries()].map(([key]) => key))
    const map = new Map(
      [...keys].map((key) => [key, read(item.get(key), isUnknown.get(key), written.get(key), module)]),
    )
    return new Tree(position, { map })
  }

  return instances.map((instance) => {
    const address = addressOf(instance)
    const [type = '', name = ''] = [instance.get('type').text, instance.get('name').text]
    const module = address.slice(0, Math.max(address.lastIndexOf(`${type}.${name}`), 0))
    const none = instance.get('')
    const written = expressions.get(address.replace(INDEX, '')) ?? none
    const body = () => read(instance.get('values'), unknowns.get(address) ?? none, written, module)
    return { type, label: instance.get('values', 'family').text ?? name, address, body }
  })
}

const addressOf = (resource: Tree) => resource.get('address').text ?? ''

/** A deposed object is one that has been replaced, and waits to be destroyed. */
const isCurrent = (resource: Tree) =>
  resource.get('mode').text === 'managed' && !resource.get('deposed').exists && !resource.get('deposed_key').exists

function instancesIn(module: Tree): Tree[] {
  return [
    ...module.get('resources').items().filter(isCurrent),
    ...module.get('child_modules').items().flatMap(instancesIn),
  ]
}

/** Each resource's settings as they were written, by its address without indexes. */
function expressionsIn(module: Tree, prefix: string): Map<string, Tree> {
  const own = module.get('resources').items()
  const calls = module.get('module_calls').entries()
  return new Map([
    ...own.map((each) => [prefix + addressOf(each), each.get('expressions')] as const),
    ...calls.flatMap(([name, call]) => [...expressionsIn(call.get('module'), `${prefix}module.${name}.`)]),
  ])
}

/** A service may name its task definition by its family, with or without the revision, as well as by an ARN. */
function namesOf(instance: Tree): string[] {
  const [arn, unversioned, family, revision] = ['arn', 'arn_without_revision', 'family', 'revision'].map(
    (key) => instance.get('values', key).text,
  )
  return [arn, unversioned, family, family && revision && `${family}:${revision}`].flatMap((name) => name || [])
}
