import { plural } from '../../../common/text.js'
import type { EffectsFacts } from '../../timeline.js'
import type { FindingEntry } from './entry.js'

/** Faults in what the service stores or leaves behind. */
export const DATA_FINDINGS = {
  'effect-lost': {
    message: (effects: EffectsFacts) =>
      `${plural(effects.lost, 'acknowledged id')} had no effect. ${byCommand(effects, 'lost')}`,
    advice: {
      generic:
        'Acknowledge only after the commit, and a message only after its work. Store follow-up work in the same transaction (an outbox), not in memory.',
    },
    despitePreload: null,
  },
  'effect-duplicated': {
    message: (effects: EffectsFacts) =>
      `${plural(effects.duplicated, 'id')} took effect more than once. ${byCommand(effects, 'duplicated')}`,
    advice: {
      generic:
        'Retries and redeliveries repeat work. Record the id under a unique key in the same transaction as the effect, and pass it to outside services as an idempotency key.',
    },
    despitePreload: null,
  },
  'restart-fails': {
    message: () => 'After a SIGKILL the service did not start again: it exited, or never became ready.',
    advice: {
      generic:
        'Start-up must recover from a crash at any instant. Look in its output for a stale lock or pid file, or a half-written file; replace files atomically.',
    },
    despitePreload: null,
  },
} satisfies Record<string, FindingEntry>

function byCommand({ commands }: EffectsFacts, kind: 'lost' | 'duplicated'): string {
  return commands
    .filter((facts) => facts[kind].count > 0)
    .map((facts) =>
      facts.present === 0
        ? `"${facts.command}" printed no id of this drill at all, so check that command first.`
        : `By "${facts.command}": ${facts[kind].count}, such as ${facts[kind].examples.slice(0, 3).join(', ')}.`,
    )
    .join(' ')
}
