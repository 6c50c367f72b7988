export const NORMAL_CLOSURE = 1000
/** A close frame may hold no code, which RFC 6455 numbers 1005. */
export const NO_CODE = 1005
const GOING_AWAY = 1001
const SERVICE_RESTART = 1012
const TRY_AGAIN_LATER = 1013
const FIRST_PRIVATE_CODE = 4000

const GOODBYES = [NORMAL_CLOSURE, GOING_AWAY, NO_CODE, SERVICE_RESTART, TRY_AGAIN_LATER]

/**
 * Whether a close code is an orderly end. Private codes count as one, since only the application knows their meaning.
 */
export function isGoodbye(code: number): boolean {
  return GOODBYES.includes(code) || code >= FIRST_PRIVATE_CODE
}
