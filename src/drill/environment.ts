import { type Environment, PLATFORMS, type Platform } from '../lifecycle/platforms.js'
import { LOOPBACK } from './ports.js'

/** Loopback, so that a service with a Kubernetes client cannot reach the cluster that the drill itself may run in. */
const KUBERNETES: Record<keyof typeof PLATFORMS.kubernetes.markers, string> = {
  KUBERNETES_SERVICE_HOST: LOOPBACK,
  KUBERNETES_SERVICE_PORT: '443',
}

/** `inherited`, changed to show Kubernetes and no other platform, whose shorter grace period would win. */
export function podEnvironment(inherited: Environment): Environment {
  const env = { ...inherited }
  for (const { markers } of Object.values<Platform>(PLATFORMS)) {
    for (const [name, pattern] of Object.entries(markers)) {
      if (pattern === true || pattern.test(env[name] ?? '')) delete env[name]
    }
  }
  return { ...env, ...KUBERNETES }
}
