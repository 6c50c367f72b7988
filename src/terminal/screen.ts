// The reports of the drill and of check draw through `Screen`, which adds colour and width. text.ts has the functions
// that make untrusted text safe to print, and that wrap it.

import { styleText } from 'node:util'
import { wrap } from './text.js'

export type Style = 'bold' | 'dim' | 'red' | 'green' | 'yellow' | 'cyan'

const MAX_COLUMNS = 100

/** Draws for one output stream, according to its width and to whether it can show colours and redraw a line. */
export class Screen {
  readonly interactive: boolean
  readonly #stream: NodeJS.WriteStream
  readonly #coloured: boolean

  constructor(stream: NodeJS.WriteStream, { NO_COLOR, FORCE_COLOR, TERM } = process.env) {
    this.#stream = stream
    this.interactive = stream.isTTY === true && TERM !== 'dumb'
    this.#coloured = !NO_COLOR && (FORCE_COLOR ? !['0', 'false'].includes(FORCE_COLOR) : this.interactive)
  }

  /** The width is read each time, since a window can be resized. */
  get width(): number {
    return Math.min(this.#stream.columns || MAX_COLUMNS, MAX_COLUMNS)
  }

  paint(style: Style | Style[], text: string): string {
    return this.#coloured && text !== '' ? styleText(style, text, { validateStream: false }) : text
  }

  /** Wraps a text to the screen's width. The text may be untrusted, since control characters are removed. */
  paragraph(text: string, { lead = '', style }: { lead?: string; style?: Style | Style[] } = {}): string[] {
    return wrap(text, this.width, lead).map((line) => (style ? this.paint(style, line) : line))
  }

  /** Draws a gauge of `columns` cells. Any share above 0 fills at least one cell. */
  bar(share: number, columns: number, style: Style): string {
    if (columns < 1) return ''
    const filled = share > 0 ? Math.min(columns, Math.max(1, Math.round(share * columns))) : 0
    return this.paint(style, '━'.repeat(filled)) + this.paint('dim', '·'.repeat(columns - filled))
  }
}
