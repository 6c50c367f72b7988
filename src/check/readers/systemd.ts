import { posix } from 'node:path'
import { PLATFORMS } from '../../lifecycle/platforms.js'
import { groupBy } from '../collections.js'
import { byDefault, type Fact, type SourcePlace, stated, unknown } from '../fact.js'
import type { Repository } from '../files/repository.js'
import { splitWords } from '../shell.js'
import type { Workload } from '../workload.js'
import { parseSystemdDuration } from './durations.js'
import { splitPair } from './variables.js'

interface UnitSetting {
  readonly section: string
  readonly key: string
  readonly value: string
  readonly at: SourcePlace
}

const UNIT = /([^/]+)\.service(\.(j2|in|tpl|tmpl|template|erb|example|sample))?$/
const DROP_IN = /[^/]\.service\.d\/[^/]+\.conf$/
const STOP_KEYS = ['TimeoutStopSec', 'TimeoutSec', 'KillMode', 'KillSignal']

export function systemdWorkloads(repository: Repository): Workload[] {
  const dropIns = groupBy(
    repository.paths.filter((path) => path.endsWith('.conf') && DROP_IN.test(path)),
    (path) => posix.dirname(path).replace(/\.service\.d$/, ''),
  )
  return repository.targets.flatMap((path) => {
    const name = path.includes('.service') && UNIT.exec(path)?.[1]
    if (!name) return []
    const units = [name, name.replace(/@.+/, '@')].map((each) => posix.join(path, '..', each))
    const files = [...new Set(units.flatMap((unit) => dropIns.get(unit) ?? []))]
    files.sort((a, b) => (posix.basename(a) < posix.basename(b) ? -1 : 1))
    const settings = [path, ...files].flatMap((file) => settingsIn(file, repository.read(file) ?? ''))
    // D-Bus and Avahi use the same extension.
    return settings.some(({ section }) => section === 'Service') ? workloadOf(name, path, settings) : []
  })
}

function workloadOf(name: string, file: string, all: UnitSetting[]): Workload {
  const service = all.filter(({ section }) => section === 'Service')
  /** An empty value resets what came before it. */
  const list = (...keys: string[]) => {
    const found = service.filter(({ key }) => keys.includes(key))
    return found.slice(found.findLastIndex(({ value }) => value === '') + 1)
  }
  const last = (...keys: string[]) => list(...keys).at(-1)
  const own = service.find((setting) => setting.at.file === file)
  const at = { file, line: own?.at.line ?? 1 }
  const start = last('ExecStart')
  const signal = last('KillSignal')
  const env = new Map<string, Fact<string>>()
  for (const setting of list('Environment')) {
    for (const word of splitWords(setting.value)) {
      const [key, value] = splitPair(word)
      if (key)
        env.set(key, /%[a-zA-Z]/.test(value) ? unknown('filled in later', setting.at) : stated(value, setting.at))
    }
  }
  return {
    name,
    kind: 'systemd unit',
    platform: 'systemd',
    at,
    grace: graceOf(last('TimeoutStopSec', 'TimeoutSec')),
    job: last('Type')?.value === 'oneshot',
    containers: [
      {
        name,
        at,
        role: 'app',
        image: undefined,
        entrypoint: start && stated(commandOf(start.value), start.at),
        // With ExecStop, the unit stops its app in a way of its own. A forking unit's signal goes to the daemon itself.
        signalsAll:
          !['mixed', 'process', 'none'].includes(last('KillMode')?.value ?? '') ||
          !!last('ExecStop') ||
          last('Type')?.value === 'forking',
        stopSignal: signal && stated(signal.value, signal.at),
        env,
        moreEnv: last('EnvironmentFile')?.at,
      },
    ],
    sidecars: [],
    misplaced: all
      .filter(({ section, key }) => section !== 'Service' && STOP_KEYS.includes(key))
      .map(({ key, at }) => ({ key, at, belongs: 'the [Service] section' })),
  }
}

function commandOf(value: string): string[] {
  const prefix = /^[-@:+!]*/.exec(value)?.[0] ?? ''
  const words = splitWords(value.slice(prefix.length))
  // With the prefix @, the second word is only the name that the process is shown under.
  return prefix.includes('@') ? words.toSpliced(1, 1) : words
}

function graceOf(setting: UnitSetting | undefined): Fact<number> {
  if (!setting) return byDefault(PLATFORMS.systemd.gracePeriod, 'systemd default')
  const time = parseSystemdDuration(setting.value)
  if (time === undefined) return unknown('not a systemd time span', setting.at)
  // To systemd, a timeout of 0 means no limit.
  return stated(time || Number.POSITIVE_INFINITY, setting.at)
}

function settingsIn(file: string, text: string): UnitSetting[] {
  const settings: UnitSetting[] = []
  let section = ''
  let parts: string[] = []
  let line = 1
  for (const [index, raw] of `${text}\n`.split('\n').entries()) {
    const part = raw.trim()
    if (/^[#;]/.test(part)) continue
    if (parts.length === 0) line = index + 1
    parts.push(part.replace(/\\$/, ''))
    if (part.endsWith('\\')) continue
    const whole = parts.join(' ')
    parts = []
    const equals = whole.indexOf('=')
    if (whole.startsWith('[')) section = whole.slice(1, -1)
    else if (equals > 0) {
      const [key, value] = [whole.slice(0, equals).trim(), whole.slice(equals + 1).trim()]
      settings.push({ section, key, value, at: { file, line } })
    }
  }
  return settings
}
