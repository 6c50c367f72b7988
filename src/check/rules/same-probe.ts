import type { Rule } from './rule.js'

export const sameProbe: Rule = {
  id: 'same-probe',
  summary: 'Liveness and readiness make the same check',
  judge({ readiness, liveness, name }) {
    if (!readiness || !liveness || readiness.identity !== liveness.identity) return undefined
    return {
      at: liveness.at,
      proven: false,
      message: `The liveness and readiness probes of ${name} make the same check. It cannot ask for less traffic, as when a dependency is down, without being restarted.`,
      fix: 'Give liveness a check of its own, which fails only when a restart would help, or remove it.',
    }
  },
}
