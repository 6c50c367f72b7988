import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js'

/** A file's text, with `\n` for line ends. It is UTF-8, unless a byte order mark says UTF-16, as PowerShell's does. */
export function decodeText(bytes: Uint8Array): string {
  return legacyHookDecode(bytes, 'utf-8').replace(/\r\n?/g, '\n')
}
