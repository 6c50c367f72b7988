import { basename } from 'node:path'
import { PRELOAD_SPECIFIER } from '../../preload/specifier.js'
import { INIT, PACKAGE_RUNNER, PACKAGE_RUNNER_PROCESS, SHELL_PROCESS } from '../../programs/launchers.js'
import { SERVERS, serverNamed } from '../../programs/servers.js'
import type { Setup } from '../result.js'
import { commandOf } from '../target.js'
import type { ProcessFacts, ReplicaFacts } from '../timeline.js'

export type Runtime = 'node' | 'java' | 'go' | 'python' | 'generic'

/** Whether the process is a shell or a package manager, which cannot be relied on to pass a signal on. */
export function isWrapper({ program, command }: ProcessFacts): boolean {
  return SHELL_PROCESS.test(program) || PACKAGE_RUNNER_PROCESS.test(command)
}

export function isInit({ program }: ProcessFacts): boolean {
  return INIT.test(program)
}

/** Returns the processes that do the work: the listeners or, if there is none, all but the wrappers and inits. */
export function serviceProcesses({ processes }: ReplicaFacts): ProcessFacts[] {
  const listeners = processes.filter(({ listens }) => listens)
  return listeners.length > 0 ? listeners : processes.filter((process) => !isWrapper(process) && !isInit(process))
}

/** Whether the service runs under lameduck/register. Where no process is visible, the command alone decides. */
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
