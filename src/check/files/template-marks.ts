import { type Document, isPair, isScalar, type Pair, visit } from 'yaml'

/** Matches a mark, which is a placeholder or statement of a Go template, Jinja, ERB or envsubst, on one line. */
const MARK = /\{\{[^\n{}]{1,200}\}\}|\{%[^\n{}]{1,200}%\}|<%[^\n%]{1,200}%>|\$\{[\w:.?=/-]{1,200}\}/g
/** A mark's ASCII is moved to this range of private-use characters, which YAML takes for letters. */
const MASK_OFFSET = 0xf700
const MASKED = /[\uf720-\uf77e]/g
/** Matches a mark that chooses, repeats or includes lines. Other marks only print a value. */
const STATEMENT = /\{%|<%(?!=)|\{\{-?\s*(if|else|end|range|with|include|template|[#/^])(?!\w)|\b(n?indent|toYaml)\b/
/** Under one of these keys a mark prints a single value, which the rules do not need or can treat as unknown. */
const HARMLESS_KEY =
  /^(image(PullPolicy)?|name(space)?|container_name|family|(min|max)?replicas|value|host|schedule|cpu|memory|\w*(port|arn)|(secret|service|serviceAccount|claim|\w+Class)Name)$/i
const HARMLESS_SECTION = /^(labels|matchLabels|selector|nodeSelector|resources|data|stringData|hosts|annotations)$/
/** These annotations and labels decide on sidecars and on a load balancer's timeouts. */
const NEEDED_ANNOTATION = /istio|linkerd|inject|attributes|target-type|load-balancer-(type|connection)/

/** Returns text of the same length, in which no mark can cause a YAML error. */
export function maskMarks(text: string): string {
  return text.replace(MARK, (mark) =>
    mark.replace(/[ -~]/g, (letter) => String.fromCharCode(letter.charCodeAt(0) + MASK_OFFSET)),
  )
}

function unmask(text: string): string {
  return text.replace(MASKED, (letter) => String.fromCharCode(letter.charCodeAt(0) - MASK_OFFSET))
}

/**
 * Puts the marks back into the values of a document that was parsed from masked text, as if they had been quoted.
 * Returns the offset of the first mark that could add or hide a setting, which makes the document unfit to judge.
 */
export function restoreMarks(document: Document, maskedText: string): number | undefined {
  let unsafeOffset: number | undefined
  visit(document, {
    Scalar(role, node, ancestors) {
      if (typeof node.value !== 'string' || node.value.search(MASKED) === -1) return
      const value = unmask(node.value)
      node.value = node.source = value
      if (node.type !== 'PLAIN' || !node.range || !/\{\{|\{%|<%/.test(value)) return
      const [start, end] = node.range
      const keys = ancestors.filter(isPair).map(({ key }: Pair) => (isScalar(key) ? String(key.value) : ''))
      const startsLine = maskedText.slice(maskedText.lastIndexOf('\n', start) + 1, start).trim() === ''
      const isOneValue = role !== 'key' && !maskedText.slice(start, end).includes('\n') && !STATEMENT.test(value)
      // A mark that follows other text can only lengthen a string.
      const isSafe = isOneValue && (!/^(\{\{|<%)/.test(value) || (!startsLine && isHarmless(keys)))
      if (!isSafe) unsafeOffset ??= start
    },
  })
  return unsafeOffset
}

function isHarmless(keys: readonly string[]): boolean {
  const key = keys.at(-1) ?? ''
  if (NEEDED_ANNOTATION.test(key)) return false
  return HARMLESS_KEY.test(key) || keys.slice(0, -1).some((each) => HARMLESS_SECTION.test(each))
}
