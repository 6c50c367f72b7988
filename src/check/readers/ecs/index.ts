// Reads ECS tasks from plain JSON, CloudFormation and Terraform. Each format gives a `Task`, and task.ts turns that
// into workloads. stack.ts links a task to its services and load balancers.

import { distinct } from '../../collections.js'
import type { Repository } from '../../files/repository.js'
import type { Tree } from '../../files/tree.js'
import type { Workload } from '../../workload.js'
import { cloudFormationTasks } from './cloudformation.js'
import { type Task, workloadsOf } from './task.js'
import { terraformTasks } from './terraform.js'

/** Returns one workload for each container, since each container has its own `stopTimeout`. */
export function ecsWorkloads(documents: Tree[], repository: Repository): Workload[] {
  const tasks = [
    ...documents.flatMap(plainTasks),
    ...documents.flatMap(cloudFormationTasks),
    ...terraformTasks(documents, repository),
  ]
  // A module that several environments call alike is one workload.
  return distinct(tasks.flatMap(workloadsOf))
}

/** Reads a task definition as `register-task-definition` takes it, or as `describe-task-definition` prints it. */
function plainTasks(document: Tree): Task[] {
  const settings = [document, document.get('taskDefinition')].find((each) => each.get('containerDefinitions').isList)
  if (!settings) return []
  const label = settings.getAnyCase('family').text ?? 'task'
  const compatibilities = settings.getAnyCase('requiresCompatibilities')
  return [{ label, settings, containers: settings.getAnyCase('containerDefinitions'), compatibilities, services: [] }]
}
