import { type Environment, PLATFORMS, timeAfterPreStop } from '../lifecycle/platforms.js'
import type { ProtocolName } from './load/protocols.js'
import type { ProbePort } from './replicas/ports.js'
import { type Target, type TargetOptions, targetOf } from './target.js'
import type { ConnectionKind } from './timeline.js'

export const DRILL_PLATFORMS = ['kubernetes', 'ecs', 'compose'] as const
export type DrillPlatform = (typeof DRILL_PLATFORMS)[number]

/** In a path, a header, the body or the feed command, this placeholder stands for the id of one logical request. */
export const ID = '{id}'

export interface RequestLine {
  readonly method: string
  readonly path: string
}

/** A path on which clients keep a connection open. The kind is also the name of its flag. */
export interface SessionLine {
  readonly kind: 'websocket' | 'stream'
  readonly path: string
}

const SESSION_LABELS = { websocket: 'WebSocket', stream: 'event stream' }

export function sessionName({ kind, path }: SessionLine): string {
  return `${SESSION_LABELS[kind]} ${path}`
}

/** Lists the ordinary requests, and then one handshake for each session path. A request's `line` indexes this list. */
export function requestLines({ requests, sessions }: DrillPlan): RequestLine[] {
  return [...requests, ...sessions.map(({ kind, path }) => ({ method: SESSION_LABELS[kind], path }))]
}

/** The complete settings of one drill. Times are in milliseconds. */
export interface DrillPlan {
  readonly target: Target
  readonly cwd: string
  /** The variables that replicas get on top of the inherited environment. */
  readonly env: Environment
  readonly platform: DrillPlatform
  readonly replicas: number
  /** How many times every replica is replaced. */
  readonly rounds: number
  /** If this is above 0, the drill kills replicas this many times instead of replacing them. */
  readonly kills: number

  /**
   * The time from the request to stop until SIGKILL, `preStop` included. As on a real platform, replicas are not told.
   */
  readonly grace: number
  readonly stopSignal: NodeJS.Signals
  /** On Kubernetes, the sleep between the request to stop and the signal. */
  readonly preStop: number
  /** On ECS, sends the signal together with the deregistration, and not after it. */
  readonly signalFirst: boolean
  /** What takes a replica out of the router: the request to stop, or its failed readiness probes. */
  readonly removeOn: 'stop' | 'readiness'
  /** How long the router keeps sending to a replica after the event in `removeOn`. */
  readonly lag: number

  /** The requests a second over all replicas or, for workers, the runs of the feed command a second. */
  readonly rate: number
  /** No rate was given, so the drill lowers `rate` if the service cannot hold it. */
  readonly findsRate: boolean
  /** Each request gets an equal share of the load. If there is none, the load is handshakes on the session paths. */
  readonly requests: readonly RequestLine[]
  /** The body is sent with every request but a GET or HEAD. */
  readonly body: string | undefined
  readonly headers: readonly (readonly [name: string, value: string])[]
  /** Every answer must have one of the statuses, if there are any, and a body that holds all of the texts. */
  readonly expect: { readonly statuses: readonly number[]; readonly texts: readonly string[] }
  readonly connections: readonly ConnectionKind[]
  readonly protocol: ProtocolName
  /** The paths of the readiness and liveness probes. For a path that is not given, the usual ones are tried. */
  readonly ready: string | undefined
  readonly live: string | undefined
  readonly probePort: ProbePort | undefined
  readonly seed: number
  readonly sessions: readonly SessionLine[]
  /** How many clients keep a session open on each session path. */
  readonly sessionCount: number

  /** Shell commands that each print one id a line, for each effect that exists. */
  readonly effects: readonly string[]

  /**
   * How long the load runs undisturbed before each round, and after the last start. The first period is the baseline.
   */
  readonly warmUp: number
  /** How long effects must stay unchanged, or how long load goes on after `deploy`. */
  readonly settle: number | undefined
  readonly startTimeout: number
  readonly requestTimeout: number
}

export type PlanOptions = TargetOptions & { [Key in Exclude<keyof DrillPlan, 'target'>]?: DrillPlan[Key] | undefined }

export type DrillMode = 'rollout' | 'crash' | 'live'

export function modeOf({ target, kills }: DrillPlan): DrillMode {
  if (target.kind === 'url') return 'live'
  return kills > 0 ? 'crash' : 'rollout'
}

/** Returns the time from the stop signal to SIGKILL. */
export function graceAfterSignal({ grace, preStop }: Pick<DrillPlan, 'grace' | 'preStop'>): number {
  return preStop > 0 ? timeAfterPreStop(grace, preStop) : grace
}

export function completePlan(options: PlanOptions): DrillPlan {
  const target = targetOf(options)
  const platform = options.platform ?? 'kubernetes'
  // Kubernetes balances connections, so an open connection keeps its pod. The other platforms balance requests.
  const outlivesRemoval = platform === 'kubernetes' && target.kind !== 'url'
  const requests = options.requests ?? (options.sessions?.length ? [] : [{ method: 'GET', path: '/' }])
  const defaults: DrillPlan = {
    target,
    cwd: process.cwd(),
    env: {},
    platform,
    replicas: 2,
    rounds: 1,
    kills: 0,
    grace: PLATFORMS[platform].gracePeriod,
    stopSignal: 'SIGTERM',
    preStop: 0,
    signalFirst: false,
    removeOn: 'stop',
    lag: 2000,
    rate: target.kind === 'worker' || target.kind === 'url' || requests.length === 0 ? 20 : 200,
    findsRate: options.rate === undefined && target.kind !== 'worker',
    requests,
    body: undefined,
    headers: [],
    expect: { statuses: [], texts: [] },
    connections: outlivesRemoval ? ['new', 'pooled', 'pinned'] : ['new', 'pooled'],
    protocol: 'http1',
    ready: undefined,
    live: undefined,
    probePort: undefined,
    seed: 1,
    sessions: [],
    sessionCount: 10 * (options.replicas ?? 2),
    effects: [],
    warmUp: 2000,
    settle: undefined,
    startTimeout: 60_000,
    requestTimeout: 10_000,
  }
  const given = Object.entries(options).filter(([key, value]) => key in defaults && value !== undefined)
  return { ...defaults, ...Object.fromEntries(given) }
}
