import { type Environment, PLATFORMS, type Platform } from '../../lifecycle/platforms.js'
import type { DrillPlatform } from '../plan.js'
import { LOOPBACK } from './ports.js'

/**
 * The variables by which a service recognises each platform. Their addresses are loopback, so that a service with a
 * platform client cannot reach the platform that the drill itself may run on.
 */
const MARKERS: { [Name in DrillPlatform]: Record<keyof (typeof PLATFORMS)[Name]['markers'], string> } = {
  kubernetes: { KUBERNETES_SERVICE_HOST: LOOPBACK, KUBERNETES_SERVICE_PORT: '443' },
  ecs: { ECS_CONTAINER_METADATA_URI_V4: `http://${LOOPBACK}:9/v4/drill`, AWS_EXECUTION_ENV: 'AWS_ECS_FARGATE' },
  compose: {},
}

/** Returns `inherited` with the markers of this platform alone. Another platform's shorter grace period would win. */
export function containerEnvironment(platform: DrillPlatform, inherited: Environment): Environment {
  const env = { ...inherited }
  for (const { markers } of Object.values<Platform>(PLATFORMS)) {
    for (const [name, pattern] of Object.entries(markers)) {
      if (pattern === true || pattern.test(env[name] ?? '')) delete env[name]
    }
  }
  return { ...env, ...MARKERS[platform] }
}
