import { formatDuration } from '../../common/duration.js'
import { PROGRAMS } from '../../programs/table.js'
import { cite, isKnown, type Rule } from './rule.js'

const MARGIN_MS = 5000

export const keepAliveBelowIdleTimeout: Rule = {
  id: 'keep-alive-below-idle-timeout',
  summary: 'The app closes idle connections before the load balancer does',
  judge({ app, route }) {
    const { keepAlive } = app ?? {}
    const idle = route?.idleTimeout
    if (!app || !route || !isKnown(keepAlive) || !isKnown(idle) || keepAlive.value > idle.value) return undefined
    const setting = PROGRAMS[app.kind].keepAliveSetting ?? "the app's keep-alive timeout"
    return {
      at: keepAlive.at ?? idle.at ?? route.at,
      proven: app.certain && keepAlive.how === 'stated' && keepAlive.value < idle.value,
      message: `The app closes an idle connection after ${cite(keepAlive)}, and the load balancer reuses one for ${cite(idle)}. A request that crosses the close gets a 502.`,
      fix: `Set ${setting} to ${formatDuration(idle.value + MARGIN_MS)}, or lower the load balancer's idle timeout.`,
    }
  },
}
