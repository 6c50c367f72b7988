export type Environment = Readonly<Record<string, string | undefined>>

/** What lameduck knows of a hosting platform. Times are in milliseconds. */
export interface Platform {
  /** The default time from the stop signal to SIGKILL. */
  readonly gracePeriod: number
  /** The default shortest drain. It is longer on platforms whose routers are known to learn of a stop late. */
  readonly drainDelay: number
  /** Any one of these variables identifies the platform. A variable that other software sets too has a pattern. */
  readonly markers: Readonly<Record<string, RegExp | true>>
  /** The variables that state the grace period, each with its unit in milliseconds. The first that is set wins. */
  readonly gracePeriodVariables?: Readonly<Record<string, number>>
}

export const PLATFORMS = {
  kubernetes: {
    gracePeriod: 30_000,
    drainDelay: 5000,
    markers: { KUBERNETES_SERVICE_HOST: true, KUBERNETES_SERVICE_PORT: true },
  },
  ecs: {
    gracePeriod: 30_000,
    drainDelay: 5000,
    markers: { ECS_CONTAINER_METADATA_URI_V4: true, AWS_EXECUTION_ENV: /^AWS_ECS_/ },
  },
  compose: { gracePeriod: 10_000, drainDelay: 1000, markers: {} },
  systemd: { gracePeriod: 90_000, drainDelay: 1000, markers: { INVOCATION_ID: true, NOTIFY_SOCKET: true } },
  'cloud-run': { gracePeriod: 10_000, drainDelay: 1000, markers: { K_SERVICE: true, K_REVISION: true } },
  heroku: { gracePeriod: 30_000, drainDelay: 1000, markers: { DYNO: true } },
  fly: { gracePeriod: 5000, drainDelay: 1000, markers: { FLY_APP_NAME: true, FLY_MACHINE_ID: true } },
  pm2: {
    gracePeriod: 1600,
    drainDelay: 1000,
    markers: { pm_id: true },
    gracePeriodVariables: { kill_timeout: 1, PM2_KILL_TIMEOUT: 1 },
  },
  railway: {
    gracePeriod: 0,
    drainDelay: 1000,
    markers: { RAILWAY_DEPLOYMENT_ID: true },
    gracePeriodVariables: { RAILWAY_DEPLOYMENT_DRAINING_SECONDS: 1000 },
  },
  render: { gracePeriod: 30_000, drainDelay: 1000, markers: { RENDER: /^true$/, RENDER_SERVICE_ID: true } },
} as const satisfies Record<string, Platform>

type PlatformName = keyof typeof PLATFORMS

export function detectPlatforms(env: Environment): PlatformName[] {
  const isDetected = ({ markers }: Platform) =>
    Object.entries(markers).some(([name, pattern]) => env[name] && (pattern === true || pattern.test(env[name])))
  return (Object.keys(PLATFORMS) as PlatformName[]).filter((name) => isDetected(PLATFORMS[name]))
}

/** Returns the grace period that the platform states in the environment, or else its default. */
export function gracePeriodOn(name: PlatformName, env: Environment): { ms: number; source: string } {
  const { gracePeriod, gracePeriodVariables = {} }: Platform = PLATFORMS[name]
  for (const [variable, unitMs] of Object.entries(gracePeriodVariables)) {
    const amount = Number(env[variable]?.trim() || Number.NaN)
    if (amount >= 0) return { ms: amount * unitMs, source: variable }
  }
  return { ms: gracePeriod, source: `${name} default` }
}

/** The kubelet grants this much time after the signal, however long the preStop hook has taken. */
const MIN_TIME_AFTER_PRE_STOP_MS = 2000

/** Returns the milliseconds from the signal to SIGKILL on Kubernetes. */
export function timeAfterPreStop(gracePeriod: number, preStop: number): number {
  return Math.max(gracePeriod - preStop, MIN_TIME_AFTER_PRE_STOP_MS)
}
