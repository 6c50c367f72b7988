import { isSwitchedOff } from '../../files/hcl/evaluate.js'
import { type Resource, terraformRoots } from '../../files/hcl/modules.js'
import { decode } from '../../files/interpolation.js'
import type { Repository } from '../../files/repository.js'
import { Value } from '../../files/value.js'
import { Stack } from './stack.js'
import type { Task } from './task.js'

const RESOURCE = /^aws_(ecs_task_definition|ecs_service|a?lb(_target_group|_listener|_listener_rule)?)$/
const ECS_MODULE = /terraform-aws-modules\/(ecs\/aws|terraform-aws-ecs)/

export async function terraformTasks(repository: Repository): Promise<Task[]> {
  const files = repository.targets.filter((path) => path.endsWith('.tf'))
  if (files.length === 0) return []
  const { hclParser } = await import('../../files/hcl/parser.js')
  return terraformRoots(files, repository, hclParser).flatMap((resources) => {
    const stack = new Stack()
    for (const resource of resources) {
      if (ECS_MODULE.test(resource.type)) addModule(stack, resource)
      else if (RESOURCE.test(resource.type)) add(stack, resource)
    }
    return stack.link()
  })
}

function add(stack: Stack, { type, label, address, body }: Resource): void {
  const settings = body()
  if (isSwitchedOff(settings)) return
  switch (type.replace('aws_alb', 'aws_lb')) {
    case 'aws_ecs_task_definition': {
      const listed = decode(settings.get('container_definitions'))
      // In "[${a}, ${b}]", each may be a string of JSON itself.
      const containers = listed.isList ? new Value(listed.at, { list: listed.items().map(decode) }) : listed
      stack.tasks.set(address, {
        label,
        settings,
        containers,
        compatibilities: settings.get('requires_compatibilities'),
      })
      break
    }
    case 'aws_ecs_service':
      addService(stack, settings.get('task_definition'), settings)
      break
    case 'aws_lb_target_group':
      stack.deregistrationDelays.set(address, settings.get('deregistration_delay'))
      break
    case 'aws_lb':
      stack.balancers.set(address, {
        type: settings.get('load_balancer_type'),
        idleTimeout: settings.get('idle_timeout'),
      })
      break
    case 'aws_lb_listener':
      stack.addForwarder(address, settings.get('load_balancer_arn'), settings.get('default_action'))
      break
    default:
      stack.addForwarder(address, settings.get('listener_arn'), settings.get('action'))
  }
}

function addService(stack: Stack, task: Value, settings: Value): void {
  const blocks = (name: string) => [
    ...settings.get(name).items(),
    ...settings
      .get(name)
      .entries()
      .map(([, each]) => each),
  ]
  stack.services.push({
    task,
    settings,
    capacity: [
      settings.get('launch_type'),
      ...blocks('capacity_provider_strategy').map((each) => each.get('capacity_provider')),
    ],
    targets: blocks('load_balancer').map((each) => ({
      at: each.at,
      container: each.get('container_name'),
      group: each.get('target_group_arn'),
    })),
  })
}

/** The community module, or its `service` submodule. Its defaults vary by version, so an unset timeout is unknown. */
function addModule(stack: Stack, { label, address, body }: Resource): void {
  const module = body()
  if (isSwitchedOff(module)) return
  for (const [service, settings] of [[label, module] as const, ...module.get('services').entries()]) {
    const { at } = settings
    const list = settings
      .get('container_definitions')
      .entries()
      .map(([name, given]) => {
        const map = new Map(inCamelCase(given).entries())
        if (!map.has('name')) map.set('name', new Value(given.at, { text: name }))
        if (!map.has('stopTimeout')) map.set('stopTimeout', Value.unknown(given.at))
        if (map.has('dependencies')) map.set('dependsOn', given.get('dependencies'))
        return new Value(given.at, { map, open: given.open })
      })
    const required = settings.get('requires_compatibilities')
    const isFargate = !required.exists && !settings.get('launch_type').exists
    const compatibilities = isFargate ? new Value(at, { list: [new Value(at, { text: 'FARGATE' })] }) : required
    const task = `${address}.${service}`
    stack.tasks.set(task, {
      label: service,
      settings: new Value(at),
      containers: new Value(at, { list }),
      compatibilities,
    })
    addService(stack, new Value(at, { references: [task] }), settings)
  }
}

function inCamelCase(settings: Value): Value {
  const rename = (key: string) => key.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase())
  return new Value(settings.at, { map: new Map(settings.entries().map(([key, value]) => [rename(key), value])) })
}
