// Reads how a known server, such as gunicorn or nginx, will stop. programs/servers.ts has each server's defaults,
// settings.ts finds what a deployment changes, and launch.ts gives access to flags, variables and files.

import { posix } from 'node:path'
import { SERVERS, type Server, type ServerKind, serverNamed } from '../../../programs/servers.js'
import { byDefault, type Fact, unknown } from '../../fact.js'
import type { Repository } from '../../files/repository.js'
import { imageName, serverOfImage } from '../../link/images/known.js'
import type { App, Hop, Invocation, Workload, WorkloadContainer } from '../../workload.js'
import { parseSystemdDuration } from '../durations.js'
import { serverFiles } from './files.js'
import { ServerLaunch, type ServerSetting } from './launch.js'
import { SETTINGS_READERS } from './settings.js'

/** These words come before the server's name in a command, as in `bundle exec puma`. */
const SERVER_LAUNCHER =
  /^(python[\d.]*|ruby|bundle|exec|poetry|pipenv|pdm|uv|run|thrust|newrelic-admin|run-program|ddtrace-run|opentelemetry-instrument|-.*)$/
/** These options of `uv run` take a value. */
const LAUNCHER_OPTION = /^--(with|project|package|directory|group|extra|env-file|python)$/
/** These official images set no STOPSIGNAL. */
const PLAIN_IMAGE = /^(alpine|amazonlinux|centos|debian|fedora|node|python|rockylinux|ruby|ubuntu)$/

/** Returns the container's app if it runs one of the known servers. */
export function serverApp(workload: Workload, container: WorkloadContainer, repository: Repository): App | undefined {
  const base = container.built?.base ?? container.image ?? ''
  const command = commandOf(container)
  const kind = command && kindOf(command.words, container, base)
  if (!kind) return undefined
  const server = SERVERS[kind]
  const launch = new ServerLaunch(container, command, serverFiles(workload, container, repository), repository)
  const settings = SETTINGS_READERS[kind](launch, server)
  const usual = `${server.name} default`
  const timeout = settings.timeout
    ? timeOf(settings.timeout, server)
    : byDefault(settings.defaultTimeoutMs ?? server.defaultTimeoutMs, usual)
  const shutdown = settings.graceful?.value === false ? undefined : timeout

  const imageSignal = imageSignalOf(base)
  const signals = settings.signals ?? byDefault(server.signals, usual)
  // An image that is made for a server with an unusual signal is likely to set that signal.
  const isSignalSeen = container.stopSignal || imageSignal || signals.value?.includes('SIGTERM')
  const isDirect = !maySendAnotherSignal(workload, container, repository)
  const isStatedHere = [command.at, timeout.at ?? command.at].every(({ file }) => file === container.at.file)
  return {
    kind,
    certain: launch.isCertain && workload.platform !== 'image' && (isStatedHere || !!container.project?.certain),
    shutdown,
    timeoutSetting: settings.timeout?.name,
    waits: shutdown ? [{ label: `${server.name}'s timeout`, time: shutdown }] : [],
    graceful: isDirect ? settings.graceful : undefined,
    ...(isDirect && isSignalSeen && signals.value?.length && { signals, imageSignal }),
    misplaced: [],
  }
}

/** Returns the last command on the signal path, from the server's own name on. */
function commandOf({ signalPath }: WorkloadContainer): Invocation | undefined {
  const { words, at } = signalPath?.at(-1) ?? {}
  if (!words || !at) return undefined
  const start = words.findIndex(
    (word, index) => !SERVER_LAUNCHER.test(posix.basename(word)) && !LAUNCHER_OPTION.test(words[index - 1] ?? ''),
  )
  return { words: words.slice(start), at }
}

function kindOf(words: readonly string[], { built, env }: WorkloadContainer, base: string): ServerKind | undefined {
  const executable = posix.basename(words[0] ?? '')
  if (executable === 'rails' && /^s(erver)?$/.test(words[1] ?? ''))
    return /^\s*gem ["']puma["']/m.test(built?.readFile('./Gemfile')?.text ?? '') ? 'puma' : undefined
  if (executable === 'fastapi' && !words.includes('run')) return undefined
  const kind = serverNamed(executable)
  if (!kind) return undefined
  const { argument, evidence } = SERVERS[kind]
  if (argument && !words.some((word) => argument.test(word))) return undefined
  const isShown = !evidence || evidence.image.test(base) || [...env.keys()].some((name) => evidence.variable.test(name))
  return isShown ? kind : undefined
}

function imageSignalOf(image: string): Fact<string> | undefined {
  const { name, isOfficial } = imageName(image)
  if (serverOfImage(image)) return byDefault('SIGQUIT', `the STOPSIGNAL of the ${name} image`)
  return isOfficial && PLAIN_IMAGE.test(name) ? byDefault('SIGTERM', 'the default') : undefined
}

/** A hook, a trap, an init that rewrites signals or a unit's ExecStop may stop the server in its own way. */
function maySendAnotherSignal({ platform }: Workload, container: WorkloadContainer, repository: Repository): boolean {
  const translates = ({ kind, at, words = [] }: Hop) =>
    kind === 'init'
      ? words.some((word) => /^(-r|--rewrite)/.test(word))
      : kind !== 'app' && /\btrap\b/.test(repository.read(at.file) ?? '')
  return platform === 'systemd' || container.preStop?.how === 'unknown' || !!container.signalPath?.some(translates)
}

function timeOf({ name, text }: ServerSetting, { timeout }: Server): Fact<number> {
  if (text.how === 'unknown') return text
  // nginx and php-fpm take systemd's short units, and for the rest a bare number is seconds too.
  const value = parseSystemdDuration(timeout?.unit === 'milliseconds' ? `${text.value}ms` : text.value)
  return value === undefined ? unknown(`${name} is not a plain time`, text.at) : { ...text, value }
}
