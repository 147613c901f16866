; A per-user installer. bundle.py defines VERSION, SOURCE, ICON and OUTPUT.
Unicode true
ManifestDPIAware true
RequestExecutionLevel user
SetCompressor /SOLID lzma
Name "DesktopChat"
OutFile "${OUTPUT}"
; Chats and models are in $LOCALAPPDATA\DesktopChat, which neither section touches.
InstallDir "$LOCALAPPDATA\Programs\DesktopChat"

!include "MUI2.nsh"
!define MUI_ICON "${ICON}"
!define MUI_UNICON "${ICON}"
!define MUI_FINISHPAGE_RUN "$INSTDIR\desktopchatw.exe"
!define UNINSTALL_KEY "Software\Microsoft\Windows\CurrentVersion\Uninstall\DesktopChat"
!define CLASSES "Software\Classes"

!insertmacro MUI_PAGE_WELCOME
!insertmacro MUI_PAGE_INSTFILES
!insertmacro MUI_PAGE_FINISH
!insertmacro MUI_UNPAGE_CONFIRM
!insertmacro MUI_UNPAGE_INSTFILES
!insertmacro MUI_LANGUAGE "English"

; A running program cannot be deleted, which is how one is noticed before anything else is removed.
!macro RemoveProgram
  retry:
  ClearErrors
  Delete "$INSTDIR\desktopchatw.exe"
  IfErrors 0 closed
  MessageBox MB_RETRYCANCEL "Close DesktopChat to go on." /SD IDCANCEL IDRETRY retry
  Abort
  closed:
  Delete "$INSTDIR\desktopchat.exe"
  Delete "$INSTDIR\*.txt"
  RMDir /r "$INSTDIR\_internal"
!macroend

Section
  !insertmacro RemoveProgram
  SetOutPath "$INSTDIR"
  File /r "${SOURCE}\*.*"
  WriteUninstaller "$INSTDIR\uninstall.exe"
  CreateShortcut "$SMPROGRAMS\DesktopChat.lnk" "$INSTDIR\desktopchatw.exe"

  WriteRegStr HKCU "${CLASSES}\DesktopChat.gguf" "" "GGUF model"
  WriteRegStr HKCU "${CLASSES}\DesktopChat.gguf\DefaultIcon" "" "$INSTDIR\desktopchatw.exe,0"
  WriteRegStr HKCU "${CLASSES}\DesktopChat.gguf\Application" "ApplicationName" "DesktopChat"
  WriteRegStr HKCU "${CLASSES}\DesktopChat.gguf\shell\open\command" "" '"$INSTDIR\desktopchatw.exe" "%1"'
  WriteRegStr HKCU "${CLASSES}\.gguf\OpenWithProgids" "DesktopChat.gguf" ""

  WriteRegStr HKCU "${UNINSTALL_KEY}" "DisplayName" "DesktopChat"
  WriteRegStr HKCU "${UNINSTALL_KEY}" "DisplayVersion" "${VERSION}"
  WriteRegStr HKCU "${UNINSTALL_KEY}" "DisplayIcon" "$INSTDIR\desktopchatw.exe"
  WriteRegStr HKCU "${UNINSTALL_KEY}" "UninstallString" '"$INSTDIR\uninstall.exe"'
  WriteRegDWORD HKCU "${UNINSTALL_KEY}" "NoModify" 1
  WriteRegDWORD HKCU "${UNINSTALL_KEY}" "NoRepair" 1
SectionEnd

Section "Uninstall"
  !insertmacro RemoveProgram
  Delete "$INSTDIR\uninstall.exe"
  RMDir "$INSTDIR"
  Delete "$SMPROGRAMS\DesktopChat.lnk"
  DeleteRegKey HKCU "${CLASSES}\DesktopChat.gguf"
  DeleteRegValue HKCU "${CLASSES}\.gguf\OpenWithProgids" "DesktopChat.gguf"
  DeleteRegKey HKCU "${UNINSTALL_KEY}"
SectionEnd
