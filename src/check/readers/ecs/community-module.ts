import { byDefault } from '../../fact.js'
import { Tree } from '../../files/tree.js'
import type { Task } from './task.js'

export const ECS_MODULE = /terraform-aws-modules\/(ecs\/aws|terraform-aws-ecs)/

/** Every release from 5.0, the first that defines containers, to 7.5 has this default. */
const DEFAULT_GRACE = byDefault(120_000, 'terraform-aws-modules/ecs default')

/**
 * Reads the services of a call of terraform-aws-modules/ecs, or of its `service` submodule, with the module's defaults.
 */
export function moduleServices(label: string, module: Tree): { task: Omit<Task, 'services'>; service: Tree }[] {
  const major = majorVersionOf(module)
  return [[label, module] as const, ...module.get('services').entries()]
    .filter(([, service]) => isCreated(module) && isCreated(service))
    .map(([name, service]) => {
      const { position } = service
      const definitions = service.get('container_definitions')
      const graceKey = graceKeyOf(service, major)
      const list = definitions
        .entries()
        .filter(([, given]) => isCreated(given))
        .map(([key, given]) => containerOf(key, given, service, graceKey, major))
      const required = service.get('requires_compatibilities')
      const isFargate = !required.exists && !service.get('launch_type').exists
      const task = {
        label: name,
        settings: new Tree(position),
        containers: new Tree(position, { list, open: definitions.open }),
        compatibilities: isFargate ? new Tree(position, { list: [new Tree(position, { text: 'FARGATE' })] }) : required,
        defaultGrace: DEFAULT_GRACE,
        graceKey,
      }
      return { task, service }
    })
}

const isCreated = (settings: Tree) => settings.get('create').text !== 'false'

/** Returns the module's major version, or undefined if the call allows more than one. */
function majorVersionOf(module: Tree): number | undefined {
  const pinned =
    /^\s*(?:~>\s*(?=\d+\.)|=\s*)?v?(\d+)[\d.]*\s*$/.exec(module.get('version').text ?? '') ??
    /[?&]ref=v(\d+)\./.exec(module.get('source').text ?? '')
  return pinned ? Number(pinned[1]) : undefined
}

/** Where the version is not pinned, the spelling that the service already uses shows which one is installed. */
function graceKeyOf(service: Tree, major: number | undefined): string {
  const containers = service
    .get('container_definitions')
    .entries()
    .map(([, each]) => each)
  const isWritten = [service.get('container_definition_defaults'), ...containers].some((each) =>
    each.content.map?.has('stop_timeout'),
  )
  return (major === undefined ? isWritten : major === 5) ? 'stop_timeout' : 'stopTimeout'
}

/** Version 5 spells a container's settings in snake case, and later versions as the API does. */
function containerOf(name: string, given: Tree, service: Tree, graceKey: string, major: number | undefined): Tree {
  const { position } = given
  const defaults = service.get('container_definition_defaults')
  const map = new Map([['name', new Tree(position, { text: name })]])
  for (const [key, value] of [...defaults.entries(), ...given.entries()]) {
    // The module drops a timeout in the other version's spelling, with no error, so the spelling is kept.
    map.set(key === 'stop_timeout' ? key : inCamelCase(key), value)
  }
  const dependencies = map.get('dependencies')
  if (dependencies) map.set('dependsOn', dependencies)
  // Version 5 passes a null on, so that ECS's own default applies. Later versions replace a null with the module's
  // default.
  const timeout = map.get(graceKey)
  if (timeout?.exists === false && (major ?? 5) === 5) map.set(graceKey, Tree.unknown(timeout.position))

  // The module starts an init for ECS Exec, unless the container says otherwise.
  const exec = map.get('enableExecuteCommand') ?? service.get('enable_execute_command')
  const linux = map.get('linuxParameters') ?? new Tree(position)
  if (exec.exists && !linux.getAnyCase('initProcessEnabled').exists) {
    map.set(
      'linuxParameters',
      new Tree(linux.position, { map: new Map([...linux.entries(), ['initProcessEnabled', exec]]) }),
    )
  }
  return new Tree(position, { map, open: given.open || defaults.open })
}

const inCamelCase = (key: string) => key.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase())
