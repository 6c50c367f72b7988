import { plural } from '../../common/text.js'
import { sessionName } from '../plan.js'
import type { SessionSummary } from '../result.js'
import { isGoodbye, NO_CODE } from '../sessions/close-codes.js'
import { brief } from './wording.js'

interface SessionCount {
  readonly label: string
  readonly count: number
  readonly isLoss: boolean
}

export function sessionTitle(summary: SessionSummary): string {
  return `Sessions on the ${brief(sessionName(summary))}`
}

export function sessionCounts(summary: SessionSummary): SessionCount[] {
  const { opened, goodbye, noGoodbye, usualError, killed, openAtEnd, failedHandshakes } = summary
  const row = (label: string, count: number, countsLosses = false) => ({
    label,
    count,
    isLoss: countsLosses && count > 0,
  })
  return [
    row('opened', opened),
    row(`ended with a goodbye${describeCodes(summary)}`, goodbye),
    row('ended with no goodbye', noGoodbye, true),
    ...(usualError > 0 ? [row('closed with an error, not by a stop', usualError)] : []),
    ...(killed > 0 ? [row('taken by SIGKILL', killed)] : []),
    row('open at the end', openAtEnd),
    row('failed handshakes', failedHandshakes, true),
  ]
}

function describeCodes({ closeCodes }: SessionSummary): string {
  const codes = Object.keys(closeCodes)
    .map(Number)
    .filter((code) => isGoodbye(code) && code !== NO_CODE)
  return codes.length > 0 ? ` (${codes.length > 3 ? plural(codes.length, 'code') : `code ${codes.join(', ')}`})` : ''
}
