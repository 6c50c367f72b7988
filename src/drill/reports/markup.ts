import { printable } from '../../terminal/text.js'

/** HTML, SVG or XML that is safe to include as it is. */
export class Markup {
  readonly source: string

  constructor(source: string) {
    this.source = source
  }
}

export type MarkupContent = Markup | string | number | false | undefined | readonly MarkupContent[]

/** A template tag that escapes every value but `Markup`, for use in an element or a quoted attribute. */
export function markup(parts: TemplateStringsArray, ...values: MarkupContent[]): Markup {
  return new Markup(parts.map((part, index) => part + render(values[index])).join(''))
}

function render(content: MarkupContent): string {
  if (content === undefined || content === false) return ''
  if (content instanceof Markup) return content.source
  if (typeof content === 'number') return String(Number(content.toFixed(2)))
  if (typeof content === 'string') return printable(content).replace(/[&<>"']/g, (sign) => `&#${sign.charCodeAt(0)};`)
  return content.map(render).join('')
}
