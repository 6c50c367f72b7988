// This file tells real traffic from probes, scrapes and heartbeats. Those continue after routing has moved, so a drain
// that counted them would never go quiet.

/** These names mean a health check behind any short prefix, such as `/api/v1` or a service's name, but not behind an id. */
const HEALTH_PATH =
  /^(?:\/(?:[a-z._-]+|v\d+)){0,3}\/_{0,2}(?:health(?:z|y|[-_]?check)?(?:\/(?:live|ready|liveness|readiness|startup))?|livez|readyz|liveness|readiness|startupz)\/?(?:\?|$)/i

/** These names also have other meanings, so they count only at the root or behind a prefix for operations. */
const MONITORING_PATH = /^\/(?:actuator\/|-\/|_)?(?:live|ready|metrics|prometheus)\/?(?:\?|$)/

const MONITORING_AGENT =
  /^(?:kube-probe|ELB-HealthChecker|GoogleHC|Envoy\/HC|Consul Health Check|Amazon-Route53-Health-Check|Prometheus|lameduck$)/

/** The load of `lameduck drill --grpc` is by default health calls, which stand in for the calls of real clients. */
const DRILL_AGENT = 'lameduck-drill'

const HEARTBEAT_WORD = '(ping|pong|heartbeat|keep-?alive)'
/** Matches a message that is a heartbeat word, or a flat JSON object that gives such a word as its kind. */
const HEARTBEAT = new RegExp(
  `^\\s*("?${HEARTBEAT_WORD}"?|\\{[^{}]*"(type|event|op|action)" ?: ?"${HEARTBEAT_WORD}"[^{}]*\\})\\s*$`,
  'i',
)

/**
 * Whether a request belongs to an open Socket.IO session on the polling transport. Such requests keep coming after
 * routing has moved.
 */
function isSessionPoll(url: string): boolean {
  return url.includes('transport=polling') && /[?&]EIO=\d/.test(url) && /[?&]sid=/.test(url)
}

/** Whether a request shows that clients are still being routed to this process. */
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

/**
 * Whether a request only waits for updates, and so would never end by itself. Its client reconnects if the request is
 * closed.
 */
export function isIdleWatch(method: string, url: string): boolean {
  return (method === 'GET' && isSessionPoll(url)) || isGrpcHealthCall(url)
}

function isGrpcHealthCall(url: string): boolean {
  return url.startsWith('/grpc.health.v1.Health/')
}

/** Whether a message on a WebSocket or an event stream only keeps its connection alive. */
export function isHeartbeat(message: string): boolean {
  return HEARTBEAT.test(message)
}
