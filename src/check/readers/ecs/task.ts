import { PLATFORMS } from '../../../lifecycle/platforms.js'
import { byDefault, type Fact, stated, unknown } from '../../fact.js'
import type { Tree } from '../../files/tree.js'
import type { Misplaced, TrafficRoute, Workload, WorkloadContainer } from '../../workload.js'
import { isSidecar, sidecarsOf } from './sidecars.js'

const RUNTIME_SETTINGS = ['user', 'readonlyRootFilesystem', 'mountPoints', 'memory', 'cpu', 'workingDirectory']

/** A task definition, whichever format it came in. */
export interface Task {
  /** The label stands in for a container's name if that name is computed. */
  readonly label: string
  readonly settings: Tree
  readonly containers: Tree
  readonly compatibilities: Tree
  /** The default `stopTimeout`, if something other than ECS, such as a Terraform module, supplies one. */
  readonly defaultGrace?: Fact<number>
  /** The key under which a Terraform module takes a container's stop timeout. */
  readonly graceKey?: string | undefined
  readonly services: readonly EcsService[]
}

export interface EcsService {
  readonly settings: Tree
  /** The service's launch type and capacity providers. */
  readonly capacity: readonly Tree[]
  readonly targets: readonly { readonly container: Tree; readonly route: TrafficRoute }[]
}

export function workloadsOf(task: Task): Workload[] {
  const { graceKey = 'stopTimeout' } = task
  const belongs = task.graceKey ? `container_definitions.<name>.${graceKey}` : 'containerDefinitions[].stopTimeout'
  const listed = task.containers.items().filter((each) => each.isMap)
  // Definitions that cannot be resolved are still shown, as one container of which nothing is known.
  const unresolved = [task.containers, ...task.containers.items()].filter((each) => each.open).slice(0, 1)
  const definitions = listed.length > 0 ? listed : unresolved
  const capacity = [...task.compatibilities.items(), ...task.services.flatMap((service) => service.capacity)]
  const fargate = capacity.some(({ text }) => text === 'FARGATE' || text === 'FARGATE_SPOT')
  const whose = fargate ? 'Fargate default' : 'ECS default, unless the agent sets ECS_CONTAINER_STOP_TIMEOUT'
  const apps = definitions.filter((each) => !isSidecar(each))
  const sidecars = sidecarsOf(definitions)
  const jobs = namesOfJobs(definitions)
  const targets = task.services.flatMap((service) => service.targets)
  const outside = [task.settings, ...task.services.map((service) => service.settings)].flatMap((each) =>
    stopTimeoutsIn(each),
  )

  return definitions.map((definition) => {
    const given = definition.getAnyCase('name').text
    const name = given ?? task.label
    const role = apps.length === 0 || !isSidecar(definition) ? 'app' : 'sidecar'
    const isOnlyApp = apps.length === 1 && apps[0] === definition
    const target = targets.find(({ container }) => (given && container.text ? container.text === given : isOnlyApp))
    const misplaced = [
      ...(definition === (apps[0] ?? definitions[0]) ? outside : []),
      ...stopTimeoutsIn(definition).filter(({ key }) => key.toLowerCase() !== graceKey.toLowerCase()),
      ...stopTimeoutsIn(definition.getAnyCase('linuxParameters')),
    ]
    return {
      name,
      kind: 'ECS container',
      platform: 'ecs',
      at: definition.at,
      grace:
        definition.getAnyCase(graceKey).number(1000) ??
        task.defaultGrace ??
        byDefault(PLATFORMS.ecs.gracePeriod, whose),
      job: jobs.has(name),
      fargate,
      graceKey: task.graceKey,
      containers: [{ name, role, route: target?.route, ...processOf(definition) }],
      sidecars: role === 'app' && !jobs.has(name) ? sidecars(definition) : [],
      misplaced: misplaced.map((each) => ({ ...each, belongs })),
    }
  })
}

function processOf(definition: Tree): Omit<WorkloadContainer, 'name' | 'role'> {
  const env = new Map<string, Fact<string>>()
  const [environment, secrets] = [definition.getAnyCase('environment'), definition.getAnyCase('secrets')]
  const variables = [...environment.items(), ...secrets.items()]
  for (const variable of variables) {
    const [name, { text, at }] = [variable.getAnyCase('name').text, variable.getAnyCase('value')]
    // ECS expands nothing, so a placeholder is for whatever deploys the file.
    const isKnown = text !== undefined && !/\$\{|\{\{/.test(text)
    if (name) env.set(name, isKnown ? stated(text, at) : unknown('set when it is deployed', at))
  }
  const files = definition.getAnyCase('environmentFiles')
  const unread = [environment, secrets, files, ...variables.map((variable) => variable.getAnyCase('name'))].find(
    (each) => each.open,
  )
  const init = definition.getAnyCase('linuxParameters', 'initProcessEnabled')
  const entrypoint = definition.getAnyCase('entryPoint').words()
  return {
    at: definition.at,
    runtimeSettings: RUNTIME_SETTINGS.filter(
      (key) => definition.getAnyCase(key).text || definition.getAnyCase(key).isList,
    ),
    image: definition.getAnyCase('image').text,
    workdir: definition.getAnyCase('workingDirectory').text,
    // With an init that may or may not be there, what runs first is unknown.
    entrypoint: init.open ? unknown('computed when it is deployed', init.at) : entrypoint,
    args: definition.getAnyCase('command').words(),
    init: init.text?.toLowerCase() === 'true' ? init.at : undefined,
    env,
    moreEnv: (unread ?? files.items()[0])?.at,
  }
}

/** Returns the names of the containers whose exit another container waits for. */
function namesOfJobs(definitions: readonly Tree[]): Set<string | undefined> {
  const dependencies = definitions.flatMap((definition) => definition.getAnyCase('dependsOn').items())
  const awaited = dependencies.filter((each) =>
    ['COMPLETE', 'SUCCESS'].includes(each.getAnyCase('condition').text ?? ''),
  )
  return new Set(awaited.map((each) => each.getAnyCase('containerName').text))
}

function stopTimeoutsIn(settings: Tree): Omit<Misplaced, 'belongs'>[] {
  return settings
    .entries()
    .filter(([key, value]) => /^stop[_-]?timeout$/i.test(key) && value.exists)
    .map(([key, { at }]) => ({ key, at }))
}
