import type { Rule } from './rule.js'

export const noReadinessProbe: Rule = {
  id: 'no-readiness-probe',
  summary: 'A container that gets traffic has no readiness probe',
  judge({ route, readiness, at, name, app }, { platform, job }) {
    if (platform !== 'kubernetes' || job || !route || readiness) return undefined
    const path =
      app?.kind === 'lameduck' ? '/health/ready' : app?.kind === 'spring' ? '/actuator/health/readiness' : undefined
    return {
      at,
      proven: false,
      message: `${name} has no readinessProbe. It gets requests as soon as its process starts, and the rollout stops old pods before it can serve.`,
      fix: `Add a readinessProbe${path ? ` on ${path}` : ' that passes only once it can serve'}.`,
    }
  },
}
