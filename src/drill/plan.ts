import { type Environment, PLATFORMS } from '../lifecycle/platforms.js'
import type { ConnectionKind } from './timeline.js'

/** What to rehearse. Times are milliseconds. */
export interface Plan {
  /** The program and its arguments, run with no shell. `{port}` stands for the replica's port. */
  readonly command: readonly [string, ...string[]]
  readonly cwd: string
  /** Variables for the replicas, on top of those they inherit. */
  readonly env: Environment
  readonly replicas: number
  /** How many times every replica is replaced. */
  readonly rounds: number
  /** From the signal until the router stops choosing the replica. */
  readonly lag: number
  /** From the signal to SIGKILL. As on a real platform, the replicas are not told. */
  readonly grace: number
  /** Requests a second, over all replicas. */
  readonly rate: number
  /** Each gets an equal share of the requests. */
  readonly paths: readonly string[]
  /** Each gets an equal share of the requests. */
  readonly connections: readonly ConnectionKind[]
  /** Steady load before each round. */
  readonly warmUp: number
  readonly startTimeout: number
  readonly requestTimeout: number
}

export type PlanOptions = Pick<Plan, 'command'> & Partial<Plan>

export function completePlan(options: PlanOptions): Plan {
  return {
    cwd: process.cwd(),
    env: {},
    replicas: 2,
    rounds: 1,
    lag: 2000,
    grace: PLATFORMS.kubernetes.gracePeriod,
    rate: 200,
    paths: ['/'],
    connections: ['new', 'pooled'],
    warmUp: 2000,
    startTimeout: 60_000,
    requestTimeout: 10_000,
    ...options,
  }
}
