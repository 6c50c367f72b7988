// Probes and scrapes go on after routing has moved, so a drain that counted them would never go quiet.

/** These names mean a health check behind any short prefix, such as `/api/v1` or a service's name, but not behind an id. */
const HEALTH_PATH =
  /^(?:\/(?:[a-z._-]+|v\d+)){0,3}\/_{0,2}(?:health(?:z|y|[-_]?check)?(?:\/(?:live|ready|liveness|readiness|startup))?|livez|readyz|liveness|readiness|startupz)\/?(?:\?|$)/i

/** These names also have other meanings, so they count only at the root or behind a prefix for operations. */
const MONITORING_PATH = /^\/(?:actuator\/|-\/|_)?(?:live|ready|metrics|prometheus)\/?(?:\?|$)/

const MONITORING_AGENT =
  /^(?:kube-probe|ELB-HealthChecker|GoogleHC|Envoy\/HC|Consul Health Check|Amazon-Route53-Health-Check|Prometheus|lameduck$)/

/** The load of `lameduck drill --grpc` is by default health calls, which stand in for the calls of real clients. */
const DRILL_AGENT = 'lameduck-drill'

/** A request of an open Socket.IO session on the polling transport. It comes wherever routing has moved to. */
function isSessionPoll(url: string): boolean {
  return url.includes('transport=polling') && /[?&]EIO=\d/.test(url) && /[?&]sid=/.test(url)
}

export function isTraffic(
  method: string | undefined,
  url: string,
  userAgent: string | undefined,
  healthPaths: readonly string[] = [],
): boolean {
  if (isSessionPoll(url)) return false
  if (isGrpcHealthCall(url)) return userAgent === DRILL_AGENT
  if (method !== 'GET' && method !== 'HEAD') return true
  if (HEALTH_PATH.test(url) || MONITORING_PATH.test(url)) return false
  if (healthPaths.length > 0 && healthPaths.includes(url.split('?', 1)[0] as string)) return false
  return !(userAgent !== undefined && MONITORING_AGENT.test(userAgent))
}

/** Whether a request only waits for news, and so would never end by itself. Its client reconnects if it is closed. */
export function isIdleWatch(method: string, url: string): boolean {
  return (method === 'GET' && isSessionPoll(url)) || isGrpcHealthCall(url)
}

function isGrpcHealthCall(url: string): boolean {
  return url.startsWith('/grpc.health.v1.Health/')
}
