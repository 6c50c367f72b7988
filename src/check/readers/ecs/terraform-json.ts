import { groupBy } from '../../collections.js'
import type { TerraformResource } from '../../files/hcl/modules.js'
import { Tree } from '../../files/tree.js'
import { configurationOf, type ResourceConfiguration } from './terraform-references.js'

const REVISION = /:\d+$/

/**
 * Reads the resources of the given types from a plan or a state that `terraform show -json` printed. Any other document
 * has none. An existing resource is referred to by its ARN. References to a resource that a plan has yet to create are
 * found in the plan's configuration.
 */
export function shownResources(document: Tree, types: RegExp): TerraformResource[] {
  if (!document.get('format_version').exists) return []
  const values = document.get(document.get('planned_values').exists ? 'planned_values' : 'values')
  const instances = instancesIn(values.get('root_module')).filter((each) => types.test(each.get('type').text ?? ''))
  const changes = document.get('resource_changes').items().filter(isCurrent)
  const unknowns = new Map(changes.map((each) => [addressOf(each), each.get('change', 'after_unknown')]))
  const writtenAt = configurationOf(document.get('configuration', 'root_module'), instances.map(addressOf))
  const byName = groupBy(
    instances.flatMap((each) => namesOf(each).map((name) => ({ name, address: addressOf(each) }))),
    ({ name }) => name,
  )
  const tasks = instances.filter((each) => each.get('type').text === 'aws_ecs_task_definition')
  const tasksByModule = groupBy(tasks, moduleOf)

  function read(item: Tree, isUnknown: Tree, written: Tree, resolve: ResourceConfiguration['resolve']): Tree {
    const { position, text } = item
    if (isUnknown.text === 'true') return new Tree(position, { open: true, references: resolve(written) })
    if (item.isList) {
      const [flags, blocks] = [isUnknown.items(), written.items()]
      // Terraform reorders a set of blocks, so only a lone block can be matched with what was written.
      const block = (blocks.length === 1 && blocks[0]) || written.get('')
      return new Tree(position, {
        list: item.items().map((each, n) => read(each, flags[n] ?? isUnknown.get(''), block, resolve)),
      })
    }
    if (!item.isMap) {
      // A pipeline that deploys without Terraform moves the service to a later revision of the same family.
      const named = byName.get(text ?? '') ?? byName.get(text?.replace(REVISION, '') ?? '')
      const references = named?.map(({ address }) => address) ?? []
      // A string of JSON is on one line of the file, whatever line breaks it holds.
      return new Tree(position, { text: text?.replaceAll('\n', ' '), references })
    }
    const keys = new Set([...item.entries(), ...isUnknown.entries()].map(([key]) => key))
    const map = new Map(
      [...keys].map((key) => [key, read(item.get(key), isUnknown.get(key), written.get(key), resolve)]),
    )
    return new Tree(position, { map })
  }

  return instances.map((instance) => {
    const address = addressOf(instance)
    const [type = '', name = ''] = [instance.get('type').text, instance.get('name').text]
    const body = () => {
      const { expressions, resolve } = writtenAt(address)
      const task = expressions.get('task_definition')
      const isLocal = task.get('references').items()[0]?.text?.startsWith('local.')
      // A plan holds no locals. If a service names its task through a local, as in the community module, that is taken
      // to mean the module's only task.
      const [only, another] = (isLocal && tasksByModule.get(moduleOf(instance))) || []
      const resolveOwn = (each: Tree) => (each === task && only && !another ? [addressOf(only)] : resolve(each))
      return read(instance.get('values'), unknowns.get(address) ?? instance.get(''), expressions, resolveOwn)
    }
    return { type, label: instance.get('values', 'family').text ?? name, address, body }
  })
}

/**
 * Tells why a plan may lack some of the ECS resources in its configuration. Returns undefined for a complete plan or
 * another document.
 */
export function whyIncomplete(document: Tree): string | undefined {
  if (!document.get('format_version').exists || !hasEcs(document.get('configuration', 'root_module'))) return undefined
  if (document.get('errored').text === 'true') return 'the plan failed, so it may leave services out. Plan again'
  if (document.get('complete').text !== 'false') return undefined
  return 'the plan is partial, as with -target, so it may leave services out. Check a full plan or the state'
}

function hasEcs(module: Tree): boolean {
  const [resources, calls] = [module.get('resources').items(), module.get('module_calls').entries()]
  return (
    resources.some((each) => addressOf(each).startsWith('aws_ecs_')) ||
    calls.some(([, call]) => hasEcs(call.get('module')))
  )
}

const addressOf = (resource: Tree) => resource.get('address').text ?? ''

function moduleOf(instance: Tree): string {
  const address = addressOf(instance)
  return address.slice(0, Math.max(address.lastIndexOf(`${instance.get('type').text}.${instance.get('name').text}`), 0))
}

/** A deposed object is one that has been replaced, and waits to be destroyed. */
const isCurrent = (resource: Tree) =>
  resource.get('mode').text === 'managed' && !resource.get('deposed').exists && !resource.get('deposed_key').exists

function instancesIn(module: Tree): Tree[] {
  return [
    ...module.get('resources').items().filter(isCurrent),
    ...module.get('child_modules').items().flatMap(instancesIn),
  ]
}

/** A service may name its task definition by its family, with or without the revision, as well as by an ARN. */
function namesOf(instance: Tree): string[] {
  const [arn, family, revision] = ['arn', 'family', 'revision'].map((key) => instance.get('values', key).text)
  const names = [arn, arn?.replace(REVISION, ''), family, family && revision && `${family}:${revision}`]
  return [...new Set(names)].flatMap((name) => name || [])
}
