import { isSwitchedOff } from '../../files/hcl/evaluate.js'
import { type TerraformResource, terraformRoots } from '../../files/hcl/modules.js'
import { decode } from '../../files/interpolation.js'
import type { Repository } from '../../files/repository.js'
import { Tree } from '../../files/tree.js'
import { ECS_MODULE, moduleServices } from './community-module.js'
import { Stack } from './stack.js'
import type { Task } from './task.js'
import { shownResources, whyIncomplete } from './terraform-json.js'

const RESOURCE = /^aws_(ecs_task_definition|ecs_service|a?lb(_target_group|_listener|_listener_rule)?)$/

/** Reads tasks from Terraform's source files, and from any of the documents that is a plan or a state. */
export function terraformTasks(documents: readonly Tree[], repository: Repository): Task[] {
  for (const document of documents) {
    const reason = whyIncomplete(document)
    if (reason) repository.skip({ kind: 'broken', ...document.at, reason })
  }
  const files = repository.targets.filter((path) => path.endsWith('.tf'))
  const roots = [
    ...(files.length > 0 ? terraformRoots(files, repository) : []),
    ...documents.map((document) => shownResources(document, RESOURCE)),
  ]
  return roots.flatMap((resources) => {
    const stack = new Stack()
    for (const resource of resources) {
      if (ECS_MODULE.test(resource.type)) addModule(stack, resource)
      else if (RESOURCE.test(resource.type)) add(stack, resource)
    }
    return stack.link()
  })
}

function add(stack: Stack, { type, label, address, body }: TerraformResource): void {
  const settings = body()
  if (isSwitchedOff(settings)) return
  switch (type.replace('aws_alb', 'aws_lb')) {
    case 'aws_ecs_task_definition': {
      const listed = decode(settings.get('container_definitions'))
      // In "[${a}, ${b}]", each item may itself be a string of JSON.
      const containers = listed.isList ? new Tree(listed.position, { list: listed.items().map(decode) }) : listed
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

function addService(stack: Stack, task: Tree, settings: Tree): void {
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

function addModule(stack: Stack, { label, address, body }: TerraformResource): void {
  const module = body()
  if (isSwitchedOff(module)) return
  for (const { task, service } of moduleServices(label, module)) {
    const taskAddress = `${address}.${task.label}`
    stack.tasks.set(taskAddress, task)
    addService(stack, new Tree(service.position, { references: [taskAddress] }), service)
  }
}
