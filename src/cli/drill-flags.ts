import { carriesId } from '../drill/load/senders.js'
import { completePlan, DRILL_PLATFORMS, type DrillPlan, ID } from '../drill/plan.js'
import type { TargetOptions } from '../drill/target.js'
import {
  countOf,
  durationOf,
  expectationOf,
  headerOf,
  oneOf,
  pathOf,
  probeOf,
  probePortFrom,
  requestOf,
  stopSignalOf,
  urlOf,
} from './drill-flag-values.js'
import { grpcOptions, withGrpcMethods } from './drill-grpc.js'
import { refuseEngineCommand } from './drill-image.js'
import { parseFlags, usageError } from './usage.js'

const text = { type: 'string' } as const
const texts = { type: 'string', multiple: true } as const
const on = { type: 'boolean' } as const

const OPTIONS = {
  from: text,
  workload: text,
  values: texts,
  platform: text,
  replicas: text,
  rounds: text,
  grace: text,
  lag: text,
  'pre-stop': text,
  'signal-first': on,
  'remove-on': text,
  pid1: on,
  image: text,
  engine: text,
  port: text,
  env: texts,
  'env-file': texts,
  signal: text,
  'probe-port': text,
  rate: text,
  request: texts,
  body: text,
  header: texts,
  expect: texts,
  http2: on,
  grpc: texts,
  ready: text,
  live: text,
  seed: text,
  websocket: texts,
  stream: texts,
  sessions: text,
  kill: text,
  effects: texts,
  worker: on,
  feed: text,
  url: text,
  deploy: text,
  'warm-up': text,
  settle: text,
  timeout: text,
  'start-timeout': text,
  json: on,
  junit: text,
  html: text,
  help: { type: 'boolean', short: 'h' },
} as const

export type DrillFlags = ReturnType<typeof readDrillFlags>
export type Flag = keyof typeof OPTIONS

const PLATFORM_FLAGS: Flag[] = [
  'from',
  'platform',
  'replicas',
  'rounds',
  'lag',
  'pre-stop',
  'signal-first',
  'remove-on',
  'pid1',
  'image',
  'env',
  'env-file',
  'signal',
  'probe-port',
]
/**
 * For each flag that chooses a mode, the flags that the mode cannot use. Ignoring such a flag would leave the user
 * believing that its setting had been rehearsed.
 */
const EXCLUDES: [Flag, Flag[]][] = [
  ['url', [...PLATFORM_FLAGS, 'ready', 'live', 'kill', 'worker', 'start-timeout']],
  ['worker', ['request', 'body', 'header', 'expect', 'http2', 'ready', 'live', 'lag', 'remove-on', 'signal-first']],
  ['grpc', ['request', 'http2', 'worker', 'websocket', 'stream']],
  ['worker', ['probe-port', 'port']],
  ['image', ['pid1']],
  ['worker', ['websocket', 'stream', 'sessions']],
  ['kill', ['rounds', 'lag', 'pre-stop', 'signal-first', 'remove-on']],
]
/** For each flag, the flags that must come with it. */
const NEEDS: [Flag, Flag[]][] = [
  ['url', ['deploy']],
  ['deploy', ['url']],
  ['worker', ['feed', 'effects']],
  ['feed', ['worker']],
  ['workload', ['from']],
  ['values', ['from']],
]
export function readDrillFlags(args: string[]) {
  const { values, positionals } = parseFlags('lameduck drill', {
    args: withGrpcMethods(args),
    options: OPTIONS,
    allowPositionals: true,
  })
  // The error never quotes the stray argument, which may be the rest of a header or a body.
  if (positionals.length > 0) {
    throw usageError('An argument belongs to no flag. Quote a value that has spaces, and put "--" before the command.')
  }
  return values
}

export function hasEffect(flag: Flag, flags: DrillFlags): boolean {
  return !EXCLUDES.some(([mode, others]) => flags[mode] !== undefined && others.includes(flag))
}

export function planFrom(
  flags: DrillFlags,
  command: string[],
  env?: DrillPlan['env'],
  image?: TargetOptions['image'],
): DrillPlan {
  refuseCombinations(flags, command)
  const duration = (name: Flag) => optional(flags[name], (value) => durationOf(value, name))
  const count = (name: Flag, min: number, max: number) =>
    optional(flags[name], (value) => countOf(value, name, min, max))
  const url = optional(flags.url, urlOf)
  const path = url ? url.pathname.replaceAll(encodeURI(ID), ID) + url.search : '/'
  const sessions = (['websocket', 'stream'] as const).flatMap((kind) =>
    (flags[kind] ?? []).map((value) => ({ kind, path: pathOf(value, `--${kind}`) })),
  )
  if (flags.sessions && sessions.length === 0) throw usageError('--sessions needs --websocket or --stream.')
  // A service that has sessions may have no ordinary route, so the default `GET /` is not sent.
  const onlySessions = sessions.length > 0 && flags.body === undefined && path === '/'
  if (flags.expect && onlySessions && !flags.request) throw usageError('--expect judges no session. Add a --request.')
  const plan = completePlan({
    command,
    env,
    image,
    pid1: flags.pid1,
    stopSignal: optional(flags.signal, stopSignalOf),
    probePort: optional(flags['probe-port'], (value) => probePortFrom(value, image !== undefined)),
    platform: optional(flags.platform, (value) => oneOf(value, 'platform', DRILL_PLATFORMS)),
    replicas: count('replicas', 1, 50),
    rounds: count('rounds', 1, 1000),
    kills: count('kill', 1, 10_000),
    grace: duration('grace'),
    preStop: duration('pre-stop'),
    signalFirst: flags['signal-first'],
    removeOn: optional(flags['remove-on'], (value) => oneOf(value, 'remove-on', ['stop', 'readiness'] as const)),
    lag: duration('lag'),
    rate: count('rate', 1, 100_000),
    requests:
      flags.request?.map(requestOf) ??
      (onlySessions ? [] : [{ method: flags.body === undefined ? 'GET' : 'POST', path }]),
    body: flags.body,
    headers: flags.header?.map(headerOf),
    expect: flags.expect && expectationOf(flags.expect),
    protocol: flags.http2 ? 'http2' : 'http1',
    ...(flags.grpc && grpcOptions(flags.grpc, flags.body, path)),
    ready: optional(flags.ready, (value) => probeOf(value, '--ready')),
    live: optional(flags.live, (value) => probeOf(value, '--live')),
    seed: count('seed', 0, Number.MAX_SAFE_INTEGER),
    sessions,
    sessionCount: count('sessions', 1, 10_000),
    feed: flags.feed,
    effects: flags.effects,
    url: url?.origin,
    deploy: flags.deploy,
    warmUp: duration('warm-up'),
    settle: duration('settle'),
    requestTimeout: duration('timeout'),
    startTimeout: duration('start-timeout'),
  })
  validatePlan(plan)
  return plan
}

export function refuseCombinations(flags: DrillFlags, command: string[]): void {
  const given = (name: Flag) => flags[name] !== undefined
  for (const [flag, others] of EXCLUDES) {
    const other = given(flag) && others.find(given)
    if (other) throw usageError(`--${other} has no effect with --${flag}. Leave one of them out.`)
  }
  for (const [flag, others] of NEEDS) {
    const other = given(flag) && others.find((name) => !given(name))
    if (other) throw usageError(`--${flag} needs --${other}. See "lameduck drill --help".`)
  }
  if (given('url') && command.length > 0) throw usageError('--url drills a service that is running. Give no command.')
  // With no command, --from supplies the image.
  if (given('image') || (given('from') && command.length === 0)) return
  const ofImage = (['engine', 'port'] as const).find(given)
  if (ofImage) throw usageError(`--${ofImage} needs --image. See "lameduck drill --help".`)
  refuseEngineCommand(command)
  if (!given('url') && !command[0]) {
    throw usageError('Give the command that starts your service, as in: lameduck drill -- node server.js')
  }
}

function validatePlan(plan: DrillPlan): void {
  const { target } = plan
  if (plan.preStop > 0 && plan.platform !== 'kubernetes') throw usageError('--pre-stop is for --platform kubernetes.')
  if (plan.signalFirst && plan.platform !== 'ecs') throw usageError('--signal-first is for --platform ecs.')
  if (plan.body !== undefined && plan.requests.every(({ method }) => method === 'GET' || method === 'HEAD')) {
    throw usageError("--body is not sent with a GET. Add a request that takes one: --request 'POST /orders'")
  }
  if (plan.settle !== undefined && plan.effects.length === 0 && target.kind !== 'url') {
    throw usageError('--settle is for --effects or --url.')
  }
  const hasId =
    target.kind === 'worker' ? target.feed.includes(ID) : plan.requests.some((line) => carriesId(line, plan))
  if (plan.effects.length > 0 && !hasId) {
    const where =
      target.kind !== 'worker' ? "a path, a header or the body: --header 'Idempotency-Key: {id}'" : '--feed.'
    throw usageError(`--effects looks for ids, so put {id} in ${where}`)
  }
}

function optional<Value>(flag: unknown, parse: (value: string) => Value): Value | undefined {
  return typeof flag === 'string' ? parse(flag) : undefined
}
