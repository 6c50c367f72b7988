import { cite, isKnown, type Rule, TYPICAL_STOP_MS } from './rule.js'

/** If nothing shows how long requests take, only a delay shorter than this is reported. */
const MIN_PLAUSIBLE_DELAY_MS = 5000

export const deregistrationTooShort: Rule = {
  id: 'deregistration-too-short',
  summary: 'The load balancer cuts requests sooner than the app would',
  judge({ route, app }, { grace }) {
    const delay = route?.deregistrationDelay
    if (!delay?.at || !isKnown(delay)) return undefined
    // A timeout that someone chose says how long they expect work to take.
    const allowed = [app?.shutdown, grace].filter(isKnown).find(({ how }) => how === 'stated')
    if (delay.value >= (allowed?.value ?? MIN_PLAUSIBLE_DELAY_MS)) return undefined
    const contrast = allowed ? `, though the stop allows ${cite(allowed)} for them` : ''
    return {
      at: delay.at,
      proven: false,
      message: `The load balancer fails requests that outlast its deregistration delay of ${cite(delay)}${contrast}.`,
      fix: `Raise the deregistration delay above your slowest request, such as to ${Math.ceil((allowed?.value ?? TYPICAL_STOP_MS) / 1000)} seconds.`,
    }
  },
}
