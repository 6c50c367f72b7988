import { signalName } from '../../programs/signal-name.js'
import { PROGRAMS } from '../../programs/table.js'
import { describeOrigin } from '../fact.js'
import type { Rule } from './rule.js'

export const stopSignal: Rule = {
  id: 'stop-signal',
  summary: 'The app does not take the stop signal as graceful',
  judge({ app, at, stopSignal: given, moreEnv }, workload) {
    const graceful = app?.signals
    if (!app || !graceful?.value || workload.job) return undefined
    const { name, signalsVariable } = PROGRAMS[app.kind]
    if (signalsVariable && graceful.how === 'default' && moreEnv) return undefined
    const sent = given ?? app.imageSignal
    const signal = sent ? signalName(sent.value) : 'SIGTERM'
    // SIGKILL is the concern of graceful-off, since no app can take it.
    if (!signal || signal === 'SIGKILL' || graceful.value.map(signalName).includes(signal)) return undefined
    if (signalsVariable) {
      return {
        at: graceful.at ?? given?.at ?? at,
        proven: false,
        message: `The stop signal is ${signal}, which is not among ${name}'s signals (${describeOrigin(graceful)}), so its stop never begins.`,
        fix: `List ${signal} in ${signalsVariable}.`,
      }
    }
    const [wanted] = graceful.value
    return {
      at: given?.at ?? at,
      proven: app.certain && given?.how === 'stated',
      message: `The stop signal is ${signal}${sent ? ` (${describeOrigin(sent)})` : ''}, and ${name} finishes its work in flight only on ${graceful.value.join(' or ')}.`,
      fix: given ? `Change the stop signal to ${wanted}.` : `Add STOPSIGNAL ${wanted} to the image.`,
    }
  },
}
