import { distinct } from '../../collections.js'
import type { Repository } from '../../files/repository.js'
import type { Tree } from '../../files/tree.js'
import type { Workload } from '../../workload.js'
import { cloudFormationTasks } from './cloudformation.js'
import { type Task, workloadsOf } from './task.js'
import { terraformTasks } from './terraform.js'

/** One workload for each container, since each has its own `stopTimeout`. */
export function ecsWorkloads(documents: Tree[], repository: Repository): Workload[] {
  const tasks = [
    ...documents.flatMap(plainTasks),
    ...documents.flatMap(cloudFormationTasks),
    ...terraformTasks(documents, repository),
  ]
  // A module that several environments call alike is one workload.
  return distinct(tasks.flatMap(workloadsOf))
}

/** As `register-task-definition` takes it, or as `describe-task-definition` prints it. */
function plainTasks(document: Tree): Task[] {
  const settings = [document, document.get('taskDefinition')].find((each) => each.get('containerDefinitions').isList)
  if (!settings) return []
  const label = settings.getAnyCase('family').text ?? 'task'
  const compatibilities = settings.getAnyCase('requiresCompatibilities')
  return [{ label, settings, containers: settings.getAnyCase('containerDefinitions'), compatibilities, services: [] }]
}
