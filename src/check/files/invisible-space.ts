import { type Document, visit } from 'yaml'

/**
 * Matches a character that looks like a space, or like nothing, and that YAML takes for a letter. Text copied from a
 * web page often has such characters.
 */
export const INVISIBLE_SPACE = /[^\S\t\n\r ]|[\u200b\u2060]/
/** The longest run of spaces that is expected between a key and an aligned value. */
const MAX_GAP_LENGTH = 80

/**
 * Returns the offset of the first invisible space that stands where a real space was meant. YAML seldom objects: `key:`
 * and its value become one string, and the setting is lost. An invisible space in prose, in quotes or in a comment is
 * taken to be intended.
 */
export function invisibleSpaceIn(document: Document, text: string): number | undefined {
  if (!INVISIBLE_SPACE.test(text.slice(document.range?.[0], document.range?.[2]))) return undefined
  let found: number | undefined
  visit(document, {
    Scalar(role, { type, range }) {
      const source = type === 'PLAIN' && range ? text.slice(range[0], range[1]) : ''
      const index = source.search(INVISIBLE_SPACE)
      if (!range || index === -1) return undefined
      const followsKey = /: +$/.test(text.slice(Math.max(range[0] - MAX_GAP_LENGTH, 0), range[0]))
      const hidesEntry = !followsKey && /^(-|\S+ *:)$/.test(source.slice(0, index))
      const endsWord = /^\S+$/.test(source.slice(0, index)) && /^\s*(#|$)/.test(source.slice(index + 1))
      if (role !== 'key' && index > 0 && !hidesEntry && !endsWord) return undefined
      found = range[0] + index
      return visit.BREAK
    },
  })
  return found
}
