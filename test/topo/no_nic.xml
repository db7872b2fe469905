<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
    <info name="Description" value="GPUs of two vendors, and a network card with no driver"/>
    <object type="Package" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
      <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[10-10]">
        <object type="PCIDev" pci_busid="0000:10:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
        <object type="PCIDev" pci_busid="0000:10:01.0" pci_type="0300 [10de:2684] [0000:0000] 00" pci_link_speed="32"/>
        <object type="PCIDev" pci_busid="0000:10:02.0" pci_type="0380 [1002:740f] [0000:0000] 00" pci_link_speed="32"/>
        <object type="PCIDev" pci_busid="0000:10:03.0" pci_type="0200 [8086:1521] [0000:0000] 00" pci_link_speed="1"/>
      </object>
    </object>
  </object>
</topology>
