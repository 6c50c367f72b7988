import { basename } from 'node:path'
import { PRELOAD_SPECIFIER } from '../../preload/specifier.js'
import { INIT, PACKAGE_RUNNER, PACKAGE_RUNNER_PROCESS, SHELL_PROCESS } from '../../programs/launchers.js'
import { SERVERS, serverNamed } from '../../programs/servers.js'
import type { Setup } from '../result.js'
import { commandOf } from '../target.js'
import type { ProcessFacts, ReplicaFacts } from '../timeline.js'

export type Runtime = 'node' | 'java' | 'go' | 'python' | 'generic'

/** A shell or a package manager: it starts the service and cannot be relied on to pass a signal on. */
export function isWrapper({ program, command }: ProcessFacts): boolean {
  return SHELL_PROCESS.test(program) || PACKAGE_RUNNER_PROCESS.test(command)
}

export function isInit({ program }: ProcessFacts): boolean {
  return INIT.test(program)
}

/** The processes that do the work: those that listen or, for a worker, all but what merely starts it. */
export function serviceProcesses({ processes }: ReplicaFacts): ProcessFacts[] {
  const listeners = processes.filter(({ listens }) => listens)
  return listeners.length > 0 ? listeners : processes.filter((process) => !isWrapper(process) && !isInit(process))
}

/** Only Linux shows a replica's processes. Elsewhere the command is all there is to go by. */
export function isPreloaded(replicas: readonly ReplicaFacts[], { target }: Setup): boolean {
  const [service] = replicas.flatMap(serviceProcesses)
  return service?.preloaded || PRELOAD_SPECIFIER.test(commandOf(target).join(' '))
}

export function runtimeOf(replicas: readonly ReplicaFacts[], { target }: Setup): Runtime {
  const [service] = replicas.flatMap(serviceProcesses)
  if (service?.go) return 'go'
  const program = service?.program ?? basename(commandOf(target)[0] ?? '')
  if (/^(node|nodejs|tsx)$/.test(program) || PACKAGE_RUNNER.test(program)) return 'node'
  if (program === 'java') return 'java'
  if (/^(python|pypy)/.test(program)) return 'python'
  // gunicorn can retitle its processes, as in "gunicorn: worker".
  const server = serverNamed(program.split(':')[0] ?? '')
  return (server && SERVERS[server].runtime) ?? 'generic'
}
