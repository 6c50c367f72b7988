import { PROGRAMS } from '../../programs/table.js'
import { PROBE_PORT, READY_PATH } from '../readers/node-app.js'
import type { App } from '../workload.js'
import type { Rule } from './rule.js'

/** A readiness path is shown only if it matches, because any other value of the variable could be a secret. */
const PLAIN_PATH = /^\/[\w./-]{0,64}$/

export const noReadinessProbe: Rule = {
  id: 'no-readiness-probe',
  summary: 'A container that gets traffic has no readiness probe',
  judge({ route, readiness, at, name, app }, { platform, job }) {
    if (platform !== 'kubernetes' || job || !route || readiness) return undefined
    return {
      at,
      proven: false,
      message: `${name} has no readinessProbe. It gets requests as soon as its process starts, and the rollout stops old pods before it can serve.`,
      fix: `Add a readinessProbe ${whereToProbe(app)}.`,
    }
  },
}

function whereToProbe(app: App | undefined): string {
  const usual = app && PROGRAMS[app.kind].readyPath
  if (!app?.readyPath) return usual ? `on ${usual}` : 'that passes only once it can serve'
  const path = app.readyPath.value ?? ''
  const port = app.hasProbePort ? `, at the port in ${PROBE_PORT}` : ''
  return `on ${PLAIN_PATH.test(path) ? path : `the path in ${READY_PATH}`}${port}`
}
