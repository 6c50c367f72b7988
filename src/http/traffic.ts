// Probes and scrapes go on after routing has moved, so a drain that counted them would never go quiet.

const MONITORING_PATH =
  /^\/(?:(?:actuator\/|-\/|_)?(?:health(?:z|y|-?check)?(?:\/(?:live|ready|liveness|readiness|startup))?|livez?|readyz?|liveness|readiness|startupz|metrics|prometheus))\/?(?:\?|$)/

const MONITORING_AGENT =
  /^(?:kube-probe|ELB-HealthChecker|GoogleHC|Envoy\/HC|Consul Health Check|Amazon-Route53-Health-Check|Prometheus)/

export function isTraffic(method: string | undefined, url: string, userAgent: string | undefined): boolean {
  if (method !== 'GET' && method !== 'HEAD') return true
  return !MONITORING_PATH.test(url) && !(userAgent !== undefined && MONITORING_AGENT.test(userAgent))
}
